import { isDeepStrictEqual } from 'node:util';
import type { PendingQuery } from 'postgres';
import { z } from 'zod';
import { Name } from '../../../shared/api/fields.js';
import { operations } from '../../../shared/api/operations.js';
import { type Provider, type ProviderSettings, SSO_RETURN_PATH } from '../../../shared/api/sso.js';
import { SluiceError } from '../../../shared/errors.js';
import { MAX_SSO_PROVIDERS } from '../../../shared/limits.js';
import {
  decodeCursor,
  FollowUp,
  SYSTEM,
  pageWithinBytes,
  type Queries,
  type Transaction,
} from '../../platform/index.js';
import { type Handler, readHandler, writeHandler } from '../calls.js';
import { requireGroups, setMemberships } from '../groups.js';
import { getPrincipal } from '../principals.js';
import { requireAdmin } from '../rights.js';
import { endSignIns } from './sign-ins.js';

export interface ProviderRow {
  name: string;
  settings: ProviderSettings;
  version: number;
}

export async function providerNames(sql: Queries): Promise<string[]> {
  return (await sql<{ name: string }[]>`select name from sso_providers order by name`).map(({ name }) => name);
}

function providersAfter(sql: Queries, name: string, limit: number): PendingQuery<ProviderRow[]> {
  return sql<ProviderRow[]>`select * from sso_providers where name > ${name} order by name limit ${limit}`;
}

export async function findProvider(sql: Queries, name: string): Promise<ProviderRow | undefined> {
  return (await sql<ProviderRow[]>`select * from sso_providers where name = ${name}`)[0];
}

export async function getProvider(sql: Queries, name: string): Promise<ProviderRow> {
  const row = await findProvider(sql, name);
  if (!row) throw new SluiceError('provider_not_found', `There is no provider ${name} of single sign-on.`);
  return row;
}

function showProvider(
  { name, settings: { clientSecret, ...settings }, version }: ProviderRow,
  origin: string,
): Provider {
  return {
    name,
    ...settings,
    hasClientSecret: clientSecret !== undefined,
    redirectUri: origin + SSO_RETURN_PATH,
    version,
  };
}

async function storeProvider(tx: Transaction, name: string, settings: ProviderSettings): Promise<void> {
  await endSignIns(tx, { provider: name });
  await tx.sql`
    insert into sso_providers (name, settings) values (${name}, ${JSON.stringify(settings)}::text::json)
    on conflict (name) do update set settings = excluded.settings, version = sso_providers.version + 1`;
}

/** The secret is never shown, so settings that were read and edited come without it. It goes to no other issuer. */
function withSecret(
  { clientSecret, ...given }: ProviderSettings,
  stored: ProviderSettings | undefined,
): ProviderSettings {
  const isSameClient = stored?.issuer === given.issuer && stored.clientId === given.clientId;
  const secret = clientSecret === undefined && isSameClient ? stored.clientSecret : clientSecret;
  return secret ? { ...given, clientSecret: secret } : given;
}

const PEOPLE_PER_STEP = 10;

/** Takes the people of an issuer that no provider has any more out of the groups that it claimed for them. */
export const claimRemoval = new FollowUp(
  'remove-claims',
  z.object({ issuer: z.string(), after: z.string() }),
  async (tx, { issuer, after }) => {
    const people = await tx.sql<{ name: string }[]>`
    select name from principals where sso_issuer = ${issuer} and name > ${after} and claimed_group_ids <> '{}'
      and not exists (select from sso_providers where settings ->> 'issuer' = ${issuer})
    order by name limit ${PEOPLE_PER_STEP}`;
    for (const { name } of people) {
      const person = await getPrincipal(tx.sql, name);
      await setMemberships(tx, SYSTEM, person, { ...person, claimedGroupIds: [] });
    }
    const last = people[PEOPLE_PER_STEP - 1];
    return last && { issuer, after: last.name };
  },
);

export const providerHandlers: Handler[] = [
  readHandler(operations.listProviders, async ({ caller, query, origin }, sql) => {
    requireAdmin(caller);
    const rows = providersAfter(sql, decodeCursor(Name, query.after) ?? '', query.limit + 1);
    return pageWithinBytes(
      rows,
      query.limit,
      (row) => row.name,
      (row) => showProvider(row, origin),
      2,
    );
  }),

  readHandler(operations.getProvider, async ({ caller, params, origin }, sql) => {
    requireAdmin(caller);
    return showProvider(await getProvider(sql, params.name), origin);
  }),

  writeHandler(
    operations.setProvider,
    async ({ caller, actor, params: { name }, body, origin, expectVersion, existed }, tx) => {
      const { sql } = tx;
      requireAdmin(caller);
      const current = await findProvider(sql, name);
      expectVersion(current ?? { version: 0 });
      if (current) existed();
      else if ((await providerNames(sql)).length >= MAX_SSO_PROVIDERS)
        throw new SluiceError('too_many', `There are ${MAX_SSO_PROVIDERS} providers. Delete one first.`);
      const settings = withSecret(body, current?.settings);
      if (current && isDeepStrictEqual(current.settings, settings)) return showProvider(current, origin);
      await requireGroups(sql, Object.values(body.groups));
      await storeProvider(tx, name, settings);
      if (current) await claimRemoval.start(tx, { issuer: current.settings.issuer, after: '' });
      const provider = showProvider(await getProvider(sql, name), origin);
      tx.record({ actor, type: 'provider.set', object: name, data: provider });
      return provider;
    },
  ),

  writeHandler(operations.deleteProvider, async ({ caller, actor, params, expectVersion }, tx) => {
    requireAdmin(caller);
    const { name, settings, version } = await getProvider(tx.sql, params.name);
    expectVersion({ version });
    await endSignIns(tx, { provider: name });
    await tx.sql`delete from sso_providers where name = ${name}`;
    await claimRemoval.start(tx, { issuer: settings.issuer, after: '' });
    tx.record({ actor, type: 'provider.deleted', object: name, data: {} });
    return undefined;
  }),
];
