import { createHash, randomBytes } from 'node:crypto';
import type { PendingQuery, Row } from 'postgres';
import { credentialMissing, isTransferToken } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import type { Pass, PassIds } from '../../shared/internal/pass.js';
import type { PublicKey } from '../../shared/internal/renewal.js';
import { SerialBatcher } from '../../shared/node/batcher.js';
import { invalidToken, requireUnexpired, type TokenClaims, TokenVerifier } from '../../shared/node/tokens.js';
import type { TrafficClass } from '../../shared/traffic.js';
import { isRevoked, isWaiting } from '../../shared/transfer-rules.js';
import { accessVersion, type Actor, type Database, type Queries } from '../platform/index.js';
import { heldGrant, joinGrants, NO_GRANTS, parseOwnGrants, readSharedGrants } from './grants.js';
import { usedKeys } from './last-use.js';
import type { HeldGrant, Holder } from './rights.js';
import { publicKeys } from './signing-keys.js';
import { findTransfers, type TransferRow, transferWaits } from './transfers.js';

/** An authenticated principal. With a token it is the issuer, narrowed to one transfer. */
export interface Caller extends Holder {
  id: number;
  class: TrafficClass;
  maxDownloads: number | null;
  keyId: string;
  /** An API key, a sign-in by password, by an exchanged token or by single sign-on, no credential at all, or a site's key. */
  keyKind: 'key' | 'password' | 'exchange' | 'sso' | 'anonymous' | 'site';
  /** As PostgreSQL writes an array. Few requests look into it. */
  groupIds: string;
  /** Every change of rights or keys up to this version shows here. */
  accessVersion: number;
  transfer?: TransferRow | undefined;
  signingKeyId?: string | undefined;
}

/** Expiry is checked as a request begins, and cuts none that is running. */
export type Moment = 'starting' | 'running';

interface KeyHolder extends Caller {
  /** In hex. As a Buffer it would keep the whole chunk that it arrived in. */
  secretHash: string;
  disabled: boolean;
  expired: boolean | null;
}

/** The answers to one batch are sent in one turn of the event loop, which this keeps to a few dozen milliseconds. */
const MAX_BATCH_CREDENTIALS = 250;
const POLL_BATCH_GAP_MS = 50;

const verifier = new TokenVerifier();

function admit(holder: KeyHolder | undefined, moment: Moment): Caller {
  if (!holder)
    throw new SluiceError('credential_invalid', 'This API key is unknown or was revoked. Ask an admin for one.');
  if (holder.keyKind === 'anonymous' && (holder.disabled || holder.grants.length === 0)) throw credentialMissing();
  if (holder.disabled) throw new SluiceError('credential_invalid', `${holder.name} is disabled. Ask an admin.`);
  if (holder.expired && moment === 'starting') {
    throw new SluiceError('token_expired', 'This API key has expired. Ask an admin for a new one.');
  }
  return holder;
}

function narrowed(issuer: KeyHolder | undefined, transfer: TransferRow | undefined, moment: Moment): Caller {
  if (transfer?.failure?.reason === 'transfer_cancelled')
    throw new SluiceError('credential_invalid', `${transfer.failure.message} Its token is revoked.`);
  if (!issuer || !transfer || isRevoked(transfer.state)) throw invalidToken();
  return { ...admit(issuer, moment), class: transfer.class, transfer };
}

/**
 * The keys `k` that meet the condition. A principal's own grants come only with the first of its keys. The groups that a
 * provider has claimed for a person count only in its sign-ins, which soon end.
 */
async function findKeyHolders(sql: Queries, condition: PendingQuery<Row[]>): Promise<KeyHolder[]> {
  const rows = await sql<(KeyHolder & { grantsJson: string | null; stamp: string })[]>`
    select p.id, p.name, p.class, p.max_downloads, p.admin and k.kind <> 'exchange' as admin, p.disabled, k.id as key_id, k.kind as key_kind,
      encode(k.secret_hash, 'hex') as secret_hash, k.expires_at <= clock_timestamp() as expired, (${accessVersion(sql)}) as access_version,
      (case k.kind when 'sso' then p.group_ids || p.claimed_group_ids else p.group_ids end)::text as group_ids,
      (select stamp from shared_grants),
      case when row_number() over (partition by p.id) = 1 then case k.kind
        when 'site' then (select json_agg(${heldGrant(sql)})::text from sites s, unnest(coalesce(s.repository_ids, '{null}')) repository_id,
          lateral (select repository_id, '{read}'::text[] as actions, null as path_prefix) g where s.id = p.id)
        else (select json_agg(${heldGrant(sql)} order by g.position)::text from grants g where g.principal_id = p.id) end end as grants_json,
      null as grants
    from api_keys k join principals p on p.id = k.principal_id where ${condition}`;
  const own = new Map<number, readonly HeldGrant[]>();
  for (const { id, grantsJson } of rows) if (grantsJson !== null) own.set(id, parseOwnGrants(grantsJson));
  for (const row of rows) {
    row.grants = joinGrants(own.get(row.id) ?? NO_GRANTS, await readSharedGrants(sql, row.stamp, row.groupIds));
    row.grantsJson = null;
  }
  return rows;
}

async function keyHoldersById(sql: Queries, ids: readonly string[]): Promise<Map<string, KeyHolder>> {
  const rows = await findKeyHolders(sql, sql`k.id = any(${ids}::uuid[])`);
  return new Map(rows.map((row) => [row.keyId, row]));
}

export async function callerOfKey(sql: Queries, keyId: string): Promise<Caller> {
  return admit((await keyHoldersById(sql, [keyId])).get(keyId), 'starting');
}

/** For work that goes on after its request: what that request's credential may do now. */
export async function callerOfActor(sql: Queries, { keyId, transferId }: Actor): Promise<Caller> {
  const holder = keyId === null ? undefined : (await keyHoldersById(sql, [keyId])).get(keyId);
  return transferId === undefined
    ? admit(holder, 'running')
    : narrowed(holder, (await findTransfers(sql, [transferId]))[0], 'running');
}

type Resolver = (credential: string) => Caller;

async function readKeys(sql: Queries, secrets: readonly string[], moment: Moment): Promise<Resolver> {
  const hashes = new Map(secrets.map((secret) => [secret, hashSecret(secret)]));
  const rows = await findKeyHolders(sql, sql`k.secret_hash = any(${[...hashes.values()]}::bytea[])`);
  const byHash = new Map(rows.map((row) => [row.secretHash, row]));
  const holders = new Map([...hashes].map(([secret, hash]) => [secret, byHash.get(hash.toString('hex'))]));
  return (secret) => {
    const caller = admit(holders.get(secret), moment);
    usedKeys.note(caller.keyId);
    return caller;
  };
}

/** Reads with a few queries who is behind each pass now. The result gives that caller, or throws its refusal. */
export async function authenticatePasses(
  sql: Queries,
  passes: readonly PassIds[],
  signingKeys: readonly PublicKey[],
  moment: Moment,
): Promise<(pass: PassIds) => Caller> {
  const [holders, rows] = await Promise.all([
    keyHoldersById(sql, [...new Set(passes.map((pass) => pass.keyId))]),
    findTransfers(sql, [...new Set(passes.flatMap((pass) => pass.transferId ?? []))]),
  ]);
  const transfers = new Map(rows.map((row) => [row.id, row]));
  return ({ keyId, transferId, signingKeyId }) => {
    if (transferId === undefined) return admit(holders.get(keyId), moment);
    if (signingKeyId !== undefined && !signingKeys.some(({ id }) => id === signingKeyId)) throw invalidToken();
    return { ...narrowed(holders.get(keyId), transfers.get(transferId), moment), signingKeyId };
  };
}

async function readTokens(sql: Queries, tokens: readonly string[], moment: Moment): Promise<Resolver> {
  const keys = await publicKeys(sql);
  const verified = new Map<string, TokenClaims>();
  for (const token of tokens) {
    const claims = await verifier.verify(token, keys).catch(() => undefined);
    if (claims) verified.set(token, claims);
  }
  const passes = [...verified.values()].map((claims) => claims.pass);
  const callerOf = await authenticatePasses(sql, passes, keys, moment);
  return (token) => {
    const claims = verified.get(token);
    if (!claims) throw invalidToken();
    if (moment === 'starting') requireUnexpired(claims);
    return callerOf(claims.pass);
  };
}

/** Reads many credentials with a few queries. The result gives the caller behind each, or throws its refusal. */
export async function authenticateAll(
  sql: Queries,
  credentials: readonly string[],
  moment: Moment = 'starting',
): Promise<Resolver> {
  const distinct = new Set(credentials);
  const tokens = new Set([...distinct].filter(isTransferToken));
  const [byKey, byToken] = await Promise.all([
    readKeys(
      sql,
      [...distinct].filter((credential) => !tokens.has(credential)),
      moment,
    ),
    tokens.size > 0 ? readTokens(sql, [...tokens], moment) : undefined,
  ]);
  return (credential) => (byToken && tokens.has(credential) ? byToken(credential) : byKey(credential));
}

export async function authenticate(sql: Queries, credential: string, moment: Moment = 'starting'): Promise<Caller> {
  return (await authenticateAll(sql, [credential], moment))(credential);
}

/** Authenticates the API's requests in batches. None joins a query that began before it, so a revoked key never gets in. */
export class Authenticator {
  readonly #batchers = new Map<string, SerialBatcher<string, Resolver>>();

  constructor(private readonly database: Database) {}

  /** A poll is going to wait anyway, so polls are gathered for longer. They delay no other request, nor does a token's signature. */
  async authenticate(credential: string, moment: Moment, { isPoll }: { isPoll: boolean }): Promise<Caller> {
    const kind = [moment, isPoll, isTransferToken(credential)].join();
    const batcher =
      this.#batchers.get(kind) ??
      new SerialBatcher((credentials: string[]) => authenticateAll(this.database.reads, credentials, moment), {
        maxItems: MAX_BATCH_CREDENTIALS,
        gapMs: isPoll ? POLL_BATCH_GAP_MS : 0,
      });
    this.#batchers.set(kind, batcher);
    return (await batcher.add(credential))(credential);
  }
}

export function actorOf(
  { name, keyId, transfer }: Caller,
  { address, requestId }: Pick<Actor, 'address' | 'requestId'>,
): Actor {
  return { name, keyId, transferId: transfer?.id, address, requestId };
}

export function passOf(caller: Caller): Pass {
  return {
    principal: caller.name,
    principalId: caller.id,
    class: caller.class,
    maxDownloads: caller.maxDownloads ?? undefined,
    keyId: caller.keyId,
    transferId: caller.transfer?.id,
    signingKeyId: caller.signingKeyId,
  };
}

/** The prefix lets secret scanners, and people, recognise a key. */
export function newKeySecret(): string {
  return `sluice_${randomBytes(32).toString('base64url')}`;
}

/** A secret is 256 random bits, so a plain hash protects it as well as a slow one would. */
export function hashSecret(secret: string): Buffer {
  return createHash('sha256').update(secret).digest();
}

/** A token moves no bytes while its transfer is paused or back in the queue. */
export function requireMoving({ transfer }: Caller): void {
  if (transfer && isWaiting(transfer.state)) throw transferWaits(transfer);
}
