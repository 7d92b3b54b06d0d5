import type { ProcessReport } from '../internal/process-report.js';
import { VERSION } from '../version.js';
import type { Identity } from './tls.js';

export function describeProcess(...identities: (Identity | undefined)[]): ProcessReport {
  const given = identities.filter((identity) => identity !== undefined);
  return {
    version: VERSION,
    clock: Date.now(),
    certificateExpiresAt: given.length > 0 ? Math.min(...given.map(({ expiresAt }) => expiresAt)) : undefined,
    hasBadCertificateFiles: given.some(({ problem }) => problem !== undefined),
  };
}
