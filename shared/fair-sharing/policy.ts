import type { Limited } from '../internal/budget.js';
import type { Direction, TrafficClass } from '../traffic.js';

/** A ceiling that is not set is infinite. */
export interface PrincipalPolicy extends Record<Direction, number> {
  weight: number;
}

/** What admins have set. A cap that is not set is infinite. */
export interface Policy {
  caps: Record<Direction | 'total' | 'gateway', number>;
  fairSharing: boolean;
  classWeights: Record<TrafficClass, number>;
  /** Only those that differ from the default. */
  principals: ReadonlyMap<number, PrincipalPolicy>;
  limited: Limited;
}

const DEFAULT_PRINCIPAL: PrincipalPolicy = { weight: 1, download: Infinity, upload: Infinity };

export function policyOf({ principals }: Policy, principalId: number): PrincipalPolicy {
  return principals.get(principalId) ?? DEFAULT_PRINCIPAL;
}

export function shapesNothing({ caps, limited }: Policy): boolean {
  return Object.values(caps).every((cap) => cap === Infinity) && limited.download.length + limited.upload.length === 0;
}
