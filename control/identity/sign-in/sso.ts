import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { SingleLineText } from '../../../shared/api/fields.js';
import { operations } from '../../../shared/api/operations.js';
import type { SignIn } from '../../../shared/api/sign-in.js';
import { type ProviderSettings, SSO_RETURN_PATH } from '../../../shared/api/sso.js';
import { SluiceError } from '../../../shared/errors.js';
import { type Actor, type Queries, SYSTEM, type Transaction } from '../../platform/index.js';
import { type Handler, signInHandler } from '../calls.js';
import { setMemberships } from '../groups.js';
import { getPrincipal, type PrincipalRow, showPrincipal } from '../principals.js';
import { type Claims, matchesRule, valuesOf } from './oidc.js';
import { findProvider, getProvider, providerNames, type ProviderRow } from './providers.js';
import { refusedSignOn, type RelyingParty } from './relying-party.js';
import { openSignIn } from './sign-ins.js';

/** `sluice` recovers its admin by this name, so no person may come to have it. */
const RESERVED_NAME = 'admin';
const MAX_STEM_LENGTH = 50;

/** The names that a new person may get, best first. The last is the person's alone, whoever has taken the others. */
export function namesFor(claims: Claims, nameClaim: string, identity: string): string[] {
  const stems = [claims[nameClaim], claims.email, claims.name].flatMap(valuesOf).map((text) =>
    text
      .slice(0, 200)
      .replace(/@.*/s, '')
      .normalize('NFKD')
      .toLowerCase()
      .replace(/\p{M}/gu, '')
      .replace(/[^a-z0-9._-]+/g, '-')
      .slice(0, MAX_STEM_LENGTH)
      .replace(/^[._-]+|[._-]+$/g, ''),
  );
  const stem = stems.find(Boolean) ?? 'person';
  const digest = createHash('sha256').update(identity).digest('hex');
  return [stem, `${stem}-${digest.slice(0, 4)}`, `${stem}-${digest.slice(0, 12)}`].filter(
    (name) => name !== RESERVED_NAME,
  );
}

/** A person is known by issuer and subject alone. A name or an address never leads to a principal that exists. */
async function personOf(
  tx: Transaction,
  actor: Actor,
  names: string[],
  issuer: string,
  subject: string,
): Promise<PrincipalRow> {
  const { sql } = tx;
  const [known] = await sql<
    { name: string }[]
  >`select name from principals where sso_issuer = ${issuer} and sso_subject = ${subject}`;
  if (known) return getPrincipal(sql, known.name);
  for (const name of names) {
    const { count } = await sql`
      insert into principals (name, kind, sso_issuer, sso_subject) values (${name}, 'user', ${issuer}, ${subject}) on conflict do nothing`;
    if (count === 0) continue;
    const person = await getPrincipal(sql, name);
    tx.record({ actor, type: 'principal.created', object: name, data: showPrincipal(person) });
    return person;
  }
  throw new SluiceError('name_taken', `The principals ${names.join(' and ')} exist already. An admin must delete one.`);
}

async function claimedGroupIdsOf(
  sql: Queries,
  { groups, groupsClaim }: ProviderSettings,
  claims: Claims,
): Promise<number[]> {
  const values = new Set(valuesOf(claims[groupsClaim]));
  const names = Object.entries(groups).flatMap(([value, name]) => (values.has(value) ? name : []));
  return (await sql<{ id: number }[]>`select id from groups where name = any(${names}::text[])`).map(({ id }) => id);
}

async function chooseProvider(sql: Queries, wanted: string | undefined): Promise<ProviderRow> {
  const [first, ...others] = wanted === undefined ? await providerNames(sql) : [wanted];
  if (first === undefined)
    throw new SluiceError(
      'provider_not_found',
      'Single sign-on is not set up. An admin can do that with "sluice sso set".',
    );
  if (others.length === 0) return getProvider(sql, first);
  throw new SluiceError(
    'invalid_request',
    `Name one of the providers ${[first, ...others].join(', ')}, as in "sluice login --sso --provider ${first}".`,
  );
}

const Subject = SingleLineText.min(1).max(255);
/** All who have not signed in yet share one turn. */
const TURN = 'single sign-on';

export function ssoHandlers(relyingParty: RelyingParty): Handler[] {
  return [
    signInHandler(operations.getSignInOptions, async (_, database) => ({
      providers: await database.read(TURN, providerNames),
    })),

    signInHandler(operations.startSso, async ({ body, origin }, database) => {
      const { name, settings } = await database.read(TURN, (sql) => chooseProvider(sql, body.provider));
      return { provider: name, ...(await relyingParty.start(settings, origin + SSO_RETURN_PATH, body.port)) };
    }),

    signInHandler(operations.finishSso, async ({ body, client, origin }, database) => {
      const provider = await database.read(TURN, (sql) => getProvider(sql, body.provider));
      const { settings } = provider;
      const answer = Object.assign(new URL(origin + SSO_RETURN_PATH), { search: body.answer });
      const claims = await relyingParty.finish(settings, answer, body.verifier);
      const { iss, sub } = claims;
      if (!Subject.safeParse(sub).success) throw refusedSignOn('its subject is not one line of up to 255 characters');
      if (!matchesRule(settings, claims))
        throw new SluiceError(
          'permission_missing',
          `Your account lacks a claim that the provider ${provider.name} requires here.`,
        );

      async function signIn(tx: Transaction): Promise<SignIn> {
        if (!isDeepStrictEqual(await findProvider(tx.sql, provider.name), provider))
          throw refusedSignOn('its provider has just been changed');
        const actor = { ...SYSTEM, ...client };
        const person = await personOf(tx, actor, namesFor(claims, settings.nameClaim, `${iss} ${sub}`), iss, sub);
        if (person.disabled) throw refusedSignOn(`${person.name} is disabled`);
        await setMemberships(tx, actor, person, {
          ...person,
          claimedGroupIds: await claimedGroupIdsOf(tx.sql, settings, claims),
        });
        return openSignIn(tx, client, person, {
          seconds: settings.ttlSeconds,
          provider: provider.name,
          claims: { iss, sub },
        });
      }
      return database.change('finishSso', signIn, { turn: TURN });
    }),
  ];
}
