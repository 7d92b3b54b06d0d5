import type { PendingQuery, Row } from 'postgres';
import { z } from 'zod';
import type { SignIn } from '../../../shared/api/sign-in.js';
import { MAX_TOKEN_SECONDS } from '../../../shared/limits.js';
import { type Actor, FollowUp, jsonOrNull, only, type Queries, type Transaction } from '../../platform/index.js';
import { hashSecret, newKeySecret } from '../callers.js';

const SIGN_INS_PER_STEP = 2000;

/** One sign-in, those by an issuer's tokens, those through a provider, or those of a principal by its password, but for one. */
const Chosen = z.union([
  z.object({ keyId: z.string() }),
  z.object({ issuer: z.string() }),
  z.object({ provider: z.string() }),
  z.object({ principalId: z.int(), exceptKeyId: z.string() }),
]);
type Chosen = z.output<typeof Chosen>;

/** A sign-in through OIDC names its issuer of tokens or its provider of single sign-on. */
interface SignInTerms {
  seconds: number;
  issuer?: string;
  provider?: string;
  /** What it publishes keeps these. */
  claims?: Record<string, string>;
}

export async function openSignIn(
  tx: Transaction,
  client: Pick<Actor, 'address' | 'requestId'>,
  principal: { id: number; name: string },
  { seconds, issuer, provider, claims }: SignInTerms,
): Promise<SignIn> {
  const token = newKeySecret();
  const kind = issuer ? 'exchange' : provider ? 'sso' : 'password';
  const { id, expiresAt } = only(
    await tx.sql<{ id: string; expiresAt: Date }[]>`
      insert into api_keys (principal_id, secret_hash, kind, issuer, provider, claims, expires_at)
      values (${principal.id}, ${hashSecret(token)}, ${kind}, ${issuer ?? null}, ${provider ?? null},
        ${jsonOrNull(claims ?? null)}::text::json, clock_timestamp() + make_interval(secs => ${seconds}))
      returning id, expires_at`,
  );
  const actor = { ...client, name: principal.name, keyId: id };
  tx.record({
    actor,
    type: 'principal.signed-in',
    object: principal.name,
    data: { kind, issuer, provider, subject: claims?.sub },
  });
  return { token, principal: principal.name, expiresAt: expiresAt.toISOString() };
}

function conditionOf(sql: Queries, chosen: Chosen): PendingQuery<Row[]> {
  if ('keyId' in chosen) return sql`id = ${chosen.keyId} and kind <> 'key'`;
  if ('issuer' in chosen) return sql`issuer = ${chosen.issuer}`;
  if ('provider' in chosen) return sql`provider = ${chosen.provider}`;
  return sql`principal_id = ${chosen.principalId} and kind = 'password' and id <> ${chosen.exceptKeyId}`;
}

/** Sign-ins after the position `through` were made under the new rules. The transfers are judged once, at the end. */
export const signInRemoval = new FollowUp(
  'end-sign-ins',
  z.object({ chosen: Chosen, through: z.int(), principalIds: z.array(z.int()) }),
  async (tx, { chosen, through, principalIds: earlier }) => {
    const { sql } = tx;
    const ended = await sql<{ principalId: number }[]>`
      delete from api_keys where id = any(array(
        select id from api_keys where ${conditionOf(sql, chosen)} and position <= ${through} limit ${SIGN_INS_PER_STEP}))
      returning principal_id`;
    const principalIds = [...new Set([...earlier, ...ended.map(({ principalId }) => principalId)])];
    if (ended.length === SIGN_INS_PER_STEP) return { chosen, through, principalIds };
    for (const id of principalIds) tx.restrict(id);
    return undefined;
  },
);

/** Ends the chosen sign-ins, and the transfers that they issued. Says whether there were any. */
export async function endSignIns(tx: Transaction, chosen: Chosen): Promise<boolean> {
  const { sql } = tx;
  const [any] = await sql<{ through: number }[]>`
    select nextval(pg_get_serial_sequence('api_keys', 'position')) as through
    where exists (select from api_keys where ${conditionOf(sql, chosen)})`;
  if (any) await signInRemoval.start(tx, { chosen, through: any.through, principalIds: [] });
  return any !== undefined;
}

/** The row stays for a while, since deleting it would cut requests that began in time. Says whether more may be left. */
export async function forgetExpiredSignIns(sql: Queries): Promise<boolean> {
  const { count } = await sql`
    delete from api_keys where id = any(array(
      select id from api_keys where kind <> 'key' and expires_at < now() - make_interval(secs => ${MAX_TOKEN_SECONDS})
      limit ${SIGN_INS_PER_STEP}))`;
  return count === SIGN_INS_PER_STEP;
}
