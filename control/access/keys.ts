import type { ApiKey } from '../../shared/api/access.js';
import { Id } from '../../shared/api/fields.js';
import { SluiceError } from '../../shared/errors.js';
import type { Queries } from '../database/database.js';
import { only } from '../database/rows.js';
import type { Transaction } from '../database/transaction.js';
import type { Actor } from '../history/changes.js';
import { revokeStaleTransfers } from '../transfers/lifecycle.js';
import type { Caller } from './callers.js';
import { hashSecret } from './secrets.js';

export interface KeyRow {
  id: string;
  position: number;
  name: string | null;
  createdAt: Date;
  expiresAt: Date | null;
}

export function showKey(principal: string, { id, name, createdAt, expiresAt }: KeyRow): ApiKey {
  return { id, principal, name, createdAt: createdAt.toISOString(), expiresAt: expiresAt?.toISOString() ?? null };
}

export async function keysAfter(sql: Queries, principalId: number, position: number, limit: number): Promise<KeyRow[]> {
  return sql<KeyRow[]>`
    select * from api_keys where principal_id = ${principalId} and position > ${position} order by position limit ${limit}`;
}

export async function insertKey(
  tx: Transaction,
  actor: Actor,
  principal: { id: number; name: string },
  secret: string,
  options: { name?: string | undefined; expiresAt?: string | null | undefined },
): Promise<ApiKey> {
  const expiresAt = options.expiresAt ? new Date(options.expiresAt) : null;
  if (expiresAt && (expiresAt.getTime() <= Date.now() || expiresAt.getUTCFullYear() > 9999)) {
    throw new SluiceError('invalid_request', 'expiresAt must lie in the future, and before the year 10000.');
  }
  const row = only(
    await tx.sql<KeyRow[]>`
      insert into api_keys (principal_id, secret_hash, name, expires_at)
      values (${principal.id}, ${hashSecret(secret)}, ${options.name ?? null}, ${expiresAt}) returning *`,
  );
  const key = showKey(principal.name, row);
  tx.record({ actor, type: 'key.created', object: key.id, data: key });
  return key;
}

/** An admin may revoke any key, and everyone their own. */
export async function revokeKey(tx: Transaction, actor: Actor, caller: Caller, id: string): Promise<void> {
  const [revoked] = Id.safeParse(id).success
    ? await tx.sql<{ principal: string; principalId: number }[]>`
        delete from api_keys k using principals p
        where k.id = ${id} and p.id = k.principal_id and (${caller.admin} or p.id = ${caller.id})
        returning p.name as principal, k.principal_id`
    : [];
  if (!revoked)
    throw new SluiceError('key_not_found', "There is no key with this id. Give the key's id, not its secret.");
  await revokeStaleTransfers(tx, 'principal_id', revoked.principalId);
  tx.record({ actor, type: 'key.revoked', object: id, data: { principal: revoked.principal } });
}
