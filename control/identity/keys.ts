import type { ApiKey } from '../../shared/api/access.js';
import { Id } from '../../shared/api/fields.js';
import { SluiceError } from '../../shared/errors.js';
import { type Actor, only, type Queries, type Transaction } from '../platform/index.js';
import { type Caller, hashSecret } from './callers.js';
import { refuseAnonymous } from './principals.js';

const KEYS_PER_STEP = 2000;

export interface KeyRow {
  id: string;
  position: number;
  name: string | null;
  createdAt: Date;
  expiresAt: Date | null;
  lastUsedAt: Date | null;
  successorId: string | null;
}

export function showKey(
  principal: string,
  { id, name, createdAt, expiresAt, lastUsedAt, successorId }: KeyRow,
): ApiKey {
  const times = { expiresAt: expiresAt?.toISOString() ?? null, lastUsedAt: lastUsedAt?.toISOString() ?? null };
  return { id, principal, name, createdAt: createdAt.toISOString(), ...times, ...(successorId && { successorId }) };
}

export async function keysAfter(sql: Queries, principalId: number, position: number, limit: number): Promise<KeyRow[]> {
  return sql<KeyRow[]>`
    select * from api_keys where principal_id = ${principalId} and kind = 'key' and position > ${position} order by position limit ${limit}`;
}

export async function findKeyByHash(
  sql: Queries,
  hash: Buffer,
): Promise<(KeyRow & { principalId: number }) | undefined> {
  return (await sql<(KeyRow & { principalId: number })[]>`select * from api_keys where secret_hash = ${hash}`)[0];
}

export async function insertKey(
  tx: Transaction,
  actor: Actor,
  principal: { id: number; name: string },
  secret: string | { hash: Buffer },
  options: { name?: string | undefined; expiresAt?: string | null | undefined },
): Promise<ApiKey> {
  refuseAnonymous(principal, 'have a key');
  const expiresAt = options.expiresAt ? new Date(options.expiresAt) : null;
  if (expiresAt && (expiresAt.getTime() <= Date.now() || expiresAt.getUTCFullYear() > 9999)) {
    throw new SluiceError('invalid_request', 'expiresAt must lie in the future, and before the year 10000.');
  }
  const row = only(
    await tx.sql<KeyRow[]>`
      insert into api_keys (principal_id, secret_hash, name, expires_at)
      values (${principal.id}, ${typeof secret === 'string' ? hashSecret(secret) : secret.hash}, ${options.name ?? null}, ${expiresAt}) returning *`,
  );
  const key = showKey(principal.name, row);
  tx.record({ actor, type: 'key.created', object: key.id, data: key });
  return key;
}

type OwnedKey = KeyRow & { principal: string; principalId: number; rotatesOwnKeys: boolean };

/** An admin reaches every key, and a user who signed in with a password reaches their own. Any other credential reaches only itself. */
async function openKey(sql: Queries, caller: Caller, given: string): Promise<OwnedKey> {
  const id = given === 'self' ? caller.keyId : given;
  const [key] = Id.safeParse(id).success
    ? await sql<OwnedKey[]>`
        select k.*, p.name as principal, p.rotates_own_keys from api_keys k join principals p on p.id = k.principal_id where k.id = ${id} and k.kind = 'key'`
    : [];
  if (
    key &&
    (caller.admin || key.id === caller.keyId || (caller.keyKind === 'password' && key.principalId === caller.id))
  )
    return key;
  throw new SluiceError(
    'key_not_found',
    "There is no key with this id that you may change. Give the key's id, not its secret.",
  );
}

export async function revokeKey(tx: Transaction, actor: Actor, caller: Caller, id: string): Promise<void> {
  const key = await openKey(tx.sql, caller, id);
  await tx.sql`delete from api_keys where id = ${key.id}`;
  tx.restrict(key.principalId);
  tx.record({ actor, type: 'key.revoked', object: key.id, data: { principal: key.principal } });
}

/** Deletes some keys and sign-ins of a principal that is gone, which open nothing. Says whether more may be left. */
export async function deleteSomeKeys(sql: Queries, principalId: number): Promise<boolean> {
  const { count } = await sql`
    delete from api_keys where id = any(array(select id from api_keys where principal_id = ${principalId} limit ${KEYS_PER_STEP}))`;
  return count === KEYS_PER_STEP;
}

/** A stolen key that rotated itself would outlast its revocation. So that takes leave, and works once: the owner notices. */
function requireSelfRotation({ principal, rotatesOwnKeys, successorId }: OwnedKey): void {
  if (!rotatesOwnKeys) {
    const message = `${principal} may not rotate its own keys. An admin can allow it, or rotate this one.`;
    throw new SluiceError('permission_missing', message);
  }
  if (successorId !== null) {
    const message = `The key ${successorId} has taken this one's place. If you do not have it, ask an admin to revoke it.`;
    throw new SluiceError('already_rotated', message, { details: { successorId } });
  }
}

/** The new key lives as long as the old one was given. */
export async function rotateKey(
  tx: Transaction,
  actor: Actor,
  caller: Caller,
  id: string,
  overlapSeconds: number,
  secret: string,
): Promise<ApiKey> {
  const old = await openKey(tx.sql, caller, id);
  if (caller.keyKind !== 'password' && !caller.admin) requireSelfRotation(old);
  const gain = Date.now() - old.createdAt.getTime();
  const expiresAt = old.expiresAt && new Date(old.expiresAt.getTime() + gain).toISOString();
  const key = await insertKey(tx, actor, { id: old.principalId, name: old.principal }, secret, {
    name: old.name ?? undefined,
    expiresAt,
  });
  await tx.sql`
    update api_keys set successor_id = ${key.id},
      expires_at = least(expires_at, clock_timestamp() + make_interval(secs => ${overlapSeconds})) where id = ${old.id}`;
  tx.record({
    actor,
    type: 'key.rotated',
    object: old.id,
    data: { principal: old.principal, successor: key.id, overlapSeconds },
  });
  return key;
}
