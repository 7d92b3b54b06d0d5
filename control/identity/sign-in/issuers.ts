import { isDeepStrictEqual } from 'node:util';
import { decodeJwt } from 'jose';
import type { PendingQuery } from 'postgres';
import { isName, Name, SingleLineText } from '../../../shared/api/fields.js';
import { operations } from '../../../shared/api/operations.js';
import type { Issuer, IssuerSettings, SignIn } from '../../../shared/api/sign-in.js';
import { SluiceError } from '../../../shared/errors.js';
import { ownerProblem } from '../../../shared/public-issuers.js';
import { decodeCursor, pageWithinBytes, type Queries, type Transaction } from '../../platform/index.js';
import { type Handler, readHandler, signInHandler, writeHandler } from '../calls.js';
import { getPrincipal, type PrincipalRow, refuseAnonymous } from '../principals.js';
import { requireAdmin } from '../rights.js';
import { claimsToKeep, matchesRule, type OidcVerifier, refusedToken } from './oidc.js';
import { endSignIns, openSignIn } from './sign-ins.js';

interface IssuerRow {
  name: string;
  settings: IssuerSettings;
  version: number;
}

function issuersAfter(sql: Queries, name: string, limit: number): PendingQuery<IssuerRow[]> {
  return sql<
    IssuerRow[]
  >`select name, settings, version from issuers where name > ${name} order by name limit ${limit}`;
}

async function findIssuer(sql: Queries, name: string): Promise<IssuerRow | undefined> {
  return isName(name)
    ? (await sql<IssuerRow[]>`select name, settings, version from issuers where name = ${name}`)[0]
    : undefined;
}

/** The name of the issuer that is trusted for this `iss` and one of these audiences. */
async function nameOfIssuer(sql: Queries, { iss, aud }: { iss: unknown; aud: unknown[] }): Promise<string | undefined> {
  const url = SingleLineText.safeParse(iss).data;
  if (url === undefined) return undefined;
  const rows = await sql<
    { name: string; audience: string }[]
  >`select name, audience from issuers where url = ${url} order by name`;
  return rows.find(({ audience }) => aud.includes(audience))?.name;
}

function showIssuer({ name, settings, version }: IssuerRow): Issuer {
  const rules = settings.rules.map((rule) => {
    const problem = ownerProblem(settings.issuer, rule.claims);
    return problem === undefined ? rule : { ...rule, problem: `Its claims ${problem}.` };
  });
  return { name, ...settings, rules, version };
}

async function getIssuer(sql: Queries, name: string): Promise<IssuerRow> {
  const row = await findIssuer(sql, name);
  if (!row) throw new SluiceError('issuer_not_found', `There is no issuer ${name}.`);
  return row;
}

async function storeIssuer(tx: Transaction, name: string, settings: IssuerSettings): Promise<void> {
  await endSignIns(tx, { issuer: name });
  await tx.sql`
    insert into issuers (name, settings) values (${name}, ${JSON.stringify(settings)}::text::json)
    on conflict (name) do update set settings = excluded.settings, version = issuers.version + 1`;
}

async function deleteIssuer(tx: Transaction, name: string): Promise<void> {
  await endSignIns(tx, { issuer: name });
  await tx.sql`delete from issuers where name = ${name}`;
}

/** An admin could make itself a key, and so outlast both the short life and the issuer's trust. */
async function delegate(sql: Queries, name: string): Promise<PrincipalRow> {
  const principal = await getPrincipal(sql, name);
  refuseAnonymous(principal, 'sign in');
  if (principal.ssoIssuer !== null)
    throw new SluiceError('invalid_request', `${name} is a person known by single sign-on. Use a service account.`);
  if (principal.admin)
    throw new SluiceError(
      'invalid_request',
      `${name} is an admin, and no OIDC token may stand for one. Use a principal with grants.`,
    );
  return principal;
}

/** What the token says of itself. It only picks the issuer whose keys then decide. */
function addressOf(token: string): { iss: unknown; aud: unknown[] } {
  try {
    const { iss, aud } = decodeJwt(token);
    return { iss, aud: [aud].flat() };
  } catch {
    throw refusedToken('it is not a JWT');
  }
}

export function issuerHandlers(oidc: OidcVerifier): Handler[] {
  return [
    signInHandler(operations.exchangeToken, async ({ body, client }, database) => {
      const token = body.token.trim();
      const name = await nameOfIssuer(database.reads, addressOf(token));
      const trusted = await database.read(`issuer ${name ?? ''}`, (sql) => findIssuer(sql, name ?? ''));
      if (!trusted) throw refusedToken('no trusted issuer has its "iss" and "aud"');
      const claims = await oidc.verify(token, trusted.settings);
      const rule = trusted.settings.rules.find((each) => matchesRule(each, claims));
      const kept = claimsToKeep(claims);
      if (!rule)
        throw new SluiceError(
          'permission_missing',
          `No rule of the issuer ${trusted.name} matches the token of ${JSON.stringify(kept.sub ?? '')}.`,
        );
      // The token is not passed on to later rules, which may give more: this one may be there to catch pull requests.
      if (ownerProblem(trusted.settings.issuer, rule.claims) !== undefined) {
        throw new SluiceError(
          'permission_missing',
          `The first rule of the issuer ${trusted.name} that matches this token names no owner, so it admits nobody. An admin can see how to mend it with "sluice issuer list".`,
        );
      }

      const signIn = async (tx: Transaction): Promise<SignIn> => {
        const current = await findIssuer(tx.sql, trusted.name);
        if (!isDeepStrictEqual(current, trusted)) throw refusedToken('its issuer has just been changed');
        const principal = await delegate(tx.sql, rule.principal);
        if (principal.disabled) throw refusedToken(`${principal.name} is disabled`);
        return openSignIn(tx, client, principal, { seconds: rule.ttlSeconds, issuer: trusted.name, claims: kept });
      };
      return database.change('exchangeToken', signIn, { turn: `sign-in ${rule.principal}` });
    }),

    readHandler(operations.listIssuers, async ({ caller, query }, sql) => {
      requireAdmin(caller);
      const rows = issuersAfter(sql, decodeCursor(Name, query.after) ?? '', query.limit + 1);
      return pageWithinBytes(rows, query.limit, (row) => row.name, showIssuer, 2);
    }),

    readHandler(operations.getIssuer, async ({ caller, params }, sql) => {
      requireAdmin(caller);
      return showIssuer(await getIssuer(sql, params.name));
    }),

    writeHandler(
      operations.setIssuer,
      async ({ caller, actor, params: { name }, body, expectVersion, existed }, tx) => {
        const { sql } = tx;
        requireAdmin(caller);
        const current = await findIssuer(sql, name);
        expectVersion(current ?? { version: 0 });
        if (current) existed();
        if (current && isDeepStrictEqual(current.settings, body)) return showIssuer(current);
        const twin = await nameOfIssuer(sql, { iss: body.issuer, aud: [body.audience] });
        if (twin !== undefined && twin !== name)
          throw new SluiceError('name_taken', `The issuer ${twin} has this issuer and audience. Add the rules there.`);
        for (const principal of new Set(body.rules.map((rule) => rule.principal))) await delegate(sql, principal);

        await storeIssuer(tx, name, body);
        tx.record({ actor, type: 'issuer.set', object: name, data: body });
        return showIssuer(await getIssuer(sql, name));
      },
    ),

    writeHandler(operations.deleteIssuer, async ({ caller, actor, params, expectVersion }, tx) => {
      requireAdmin(caller);
      const { name, version } = await getIssuer(tx.sql, params.name);
      expectVersion({ version });
      await deleteIssuer(tx, name);
      tx.record({ actor, type: 'issuer.deleted', object: name, data: {} });
      return undefined;
    }),
  ];
}
