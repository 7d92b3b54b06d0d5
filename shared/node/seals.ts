// A seal names a pass, and shows that one site was given that pass's credential. So a site can ask what has become of
// its clients, and of nobody else, without sending their keys again.
import { createHmac } from 'node:crypto';
import type { PassIds } from '../internal/pass.js';
import { isSameSecret } from './cluster-secret.js';

export function sealOf(
  clusterSecret: string,
  site: string,
  { keyId, transferId = '', signingKeyId = '' }: PassIds,
): string {
  const ids = [keyId, transferId, signingKeyId].join(' ');
  return `${ids} ${createHmac('sha256', clusterSecret).update(`seal ${site} ${ids}`).digest('base64url')}`;
}

export function openSeal(clusterSecret: string, site: string, seal: string): PassIds | undefined {
  const [keyId = '', transferId, signingKeyId] = seal.split(' ').map((id) => id || undefined);
  const ids = { keyId, transferId, signingKeyId };
  return isSameSecret(seal, sealOf(clusterSecret, site, ids)) ? ids : undefined;
}
