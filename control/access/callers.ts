import type { PendingQuery, Row } from 'postgres';
import type { TrafficClass } from '../../shared/api/access.js';
import { SluiceError } from '../../shared/errors.js';
import type { Queries } from '../database/database.js';
import type { Actor } from '../history/changes.js';
import type { Holder } from './rights.js';
import { hashSecret } from './secrets.js';

/** An authenticated principal. */
export interface Caller extends Holder {
  id: number;
  class: TrafficClass;
  keyId: string;
}

interface KeyHolder extends Caller {
  secretHash: Buffer;
  disabled: boolean;
  expired: boolean | null;
}

function admit(holder: KeyHolder | undefined): Caller {
  if (!holder)
    throw new SluiceError('credential_invalid', 'This API key is unknown or was revoked. Ask an admin for one.');
  if (holder.disabled) throw new SluiceError('credential_invalid', `${holder.name} is disabled. Ask an admin.`);
  if (holder.expired) throw new SluiceError('token_expired', 'This API key has expired. Ask an admin for a new one.');
  return holder;
}

function selectKeyHolders(sql: Queries): PendingQuery<Row[]> {
  return sql`
    select p.id, p.name, p.class, p.admin, p.disabled, k.id as key_id, k.secret_hash,
      k.expires_at <= clock_timestamp() as expired,
      (select coalesce(json_agg(json_build_object(
         'repositoryId', g.repository_id, 'actions', g.actions, 'pathPrefix', g.path_prefix)), '[]')
       from grants g where g.principal_id = p.id) as grants
    from api_keys k join principals p on p.id = k.principal_id`;
}

/** For work that goes on after its request: what the key may do now. */
export async function callerOfKey(sql: Queries, keyId: string | null): Promise<Caller> {
  return admit((await sql<KeyHolder[]>`${selectKeyHolders(sql)} where k.id = ${keyId}`)[0]);
}

/** Reads many credentials with one query. The result gives the caller behind each, or throws its refusal. */
export async function authenticateAll(
  sql: Queries,
  credentials: readonly string[],
): Promise<(credential: string) => Caller> {
  const hashes = new Map([...new Set(credentials)].map((credential) => [credential, hashSecret(credential)]));
  const rows = await sql<
    KeyHolder[]
  >`${selectKeyHolders(sql)} where k.secret_hash = any(${[...hashes.values()]}::bytea[])`;
  const byHash = new Map(rows.map((row) => [row.secretHash.toString('hex'), row]));
  const holders = new Map([...hashes].map(([credential, hash]) => [credential, byHash.get(hash.toString('hex'))]));
  return (credential) => admit(holders.get(credential));
}

export async function authenticate(sql: Queries, credential: string): Promise<Caller> {
  return (await authenticateAll(sql, [credential]))(credential);
}

export function actorOf({ name, keyId }: Caller, { address, requestId }: Pick<Actor, 'address' | 'requestId'>): Actor {
  return { name, keyId, address, requestId };
}
