import { z } from 'zod';

/** What a control or a gateway says of itself, for the diagnosis and the metrics. Times are in milliseconds since 1970. */
export const ProcessReport = z.object({
  version: z.string().regex(/^[\w.+-]{1,64}$/),
  clock: z.int(),
  /** Of the certificate that ends first. */
  certificateExpiresAt: z.int().optional(),
  /** Whether it has had to keep to an earlier certificate, because the files cannot be used now. */
  hasBadCertificateFiles: z.boolean(),
});
export type ProcessReport = z.output<typeof ProcessReport>;
