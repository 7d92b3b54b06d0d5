import { createHmac, timingSafeEqual } from 'node:crypto';

/** Headers by which a gateway tells control who sent a forwarded request. */
export const FORWARDED = {
  proof: 'x-sluice-forwarded',
  address: 'x-sluice-client',
  origin: 'x-sluice-origin',
  requestId: 'x-request-id',
} as const;

/** The header by which control tells the gateway whose credential a forwarded request had. */
export const PRINCIPAL_HEADER = 'x-sluice-principal';

/** Shows that a request came through a gateway, without opening the internal routes to it. */
export function forwardingProof(clusterSecret: string): string {
  return createHmac('sha256', clusterSecret).update('forwarded').digest('base64url');
}

export function isSameSecret(given: string | undefined, expected: string): boolean {
  const [a, b] = [Buffer.from(given ?? ''), Buffer.from(expected)];
  return a.length === b.length && timingSafeEqual(a, b);
}
