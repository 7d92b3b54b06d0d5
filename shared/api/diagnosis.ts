import { z } from 'zod';
import { MiB } from '../limits.js';
import { API, plain, Time } from './fields.js';
import type { Operation } from './operation.js';

export const CHECKS = [
  'server',
  'database',
  'store',
  'space',
  'damage',
  'backups',
  'jobs',
  'webhooks',
  'sites',
  'clocks',
  'tls',
  'versions',
  'proxy',
] as const;

export const Concern = z
  .object({
    check: z.enum(CHECKS),
    level: z.enum(['warning', 'problem']).describe('A problem does harm now, or leaves the data unprotected'),
    message: z.string(),
    remedy: z.string(),
  })
  .meta({ id: 'Concern' });
export type Concern = z.output<typeof Concern>;

export const Diagnosis = z
  .object({
    version: z.string().describe('Of the control that answered'),
    time: Time.describe("By the database's clock"),
    concerns: z.array(Concern).describe('Empty when all is well'),
  })
  .meta({ id: 'Diagnosis' });
export type Diagnosis = z.output<typeof Diagnosis>;

/** Tokens and sign-ins bear a few seconds. S3 and issuers refuse at some minutes. */
const CLOCK_SKEW_MS = { warning: 5000, problem: 60_000 };
const CERTIFICATE_DAYS = { warning: 14, problem: 3 };
const DAY_MS = 86_400_000;

export function clockConcerns(who: string, aheadMs: number): Concern[] {
  const skewMs = Math.abs(aheadMs);
  if (skewMs < CLOCK_SKEW_MS.warning) return [];
  const message = `The clock of ${who} is ${Math.round(skewMs / 1000)} s ${aheadMs > 0 ? 'ahead of' : 'behind'} the database's.`;
  const level = skewMs < CLOCK_SKEW_MS.problem ? 'warning' : 'problem';
  return [
    { check: 'clocks', level, message, remedy: 'Turn on NTP on both machines, as with "timedatectl set-ntp true".' },
  ];
}

export function certificateConcerns(who: string, leftMs: number): Concern[] {
  const days = leftMs / DAY_MS;
  if (days >= CERTIFICATE_DAYS.warning) return [];
  const left = days < 2 ? `${Math.floor(days * 24)} hours` : `${Math.floor(days)} days`;
  const message = `A certificate of ${who} ${days < 0 ? 'has expired' : `expires in ${left}`}.`;
  const level = days < CERTIFICATE_DAYS.problem ? 'problem' : 'warning';
  return [{ check: 'tls', level, message, remedy: 'Renew it. Sluice takes up the new files with no restart.' }];
}

/** A PUT below this path shows what a proxy does to a request and to its answer. Each comes in two halves, with a pause. */
export const PROXY_PROBE = { path: '/health/proxy/', bytes: 2 * MiB, pauseMs: 1000 };

/** What a gateway saw of that PUT. */
export const ProbeEcho = z.object({
  uri: z.string(),
  /** From its head to the end of its body. */
  bodyMs: z.number(),
  /** As the URLs in answers would begin. */
  publicUrl: z.string().optional(),
  /** The two ends of the connection on which it came. */
  peer: z.string(),
  port: z.int(),
  isPeerTrusted: z.boolean(),
  hasForwardedFor: z.boolean(),
  requestId: z.string(),
});
export type ProbeEcho = z.output<typeof ProbeEcho>;

export const diagnosisOperations = {
  getDiagnosis: {
    ...plain,
    method: 'GET',
    path: `${API}/admin/diagnosis`,
    summary: 'Check the installation, and name each problem with its remedy',
    repeat: 'runs-again',
    status: 200,
    response: Diagnosis,
  },
} as const satisfies Record<string, Operation>;
