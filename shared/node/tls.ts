import { rootCertificates } from 'node:tls';

/**
 * Options for a TLS client that trusts the usual authorities and `ca`. The check is asked for by name, so that
 * NODE_TLS_REJECT_UNAUTHORIZED cannot switch it off.
 */
export function trusting(ca: string | undefined): { rejectUnauthorized: true; ca?: string[] } {
  return { rejectUnauthorized: true, ...(ca && { ca: [...rootCertificates, ca] }) };
}
