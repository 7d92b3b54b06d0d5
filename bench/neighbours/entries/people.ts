import type { Grant } from '../../../sdk/node/index.js';
import {
  MAX_GROUP_PREFIX_BYTES,
  MAX_GROUP_PREFIXES,
  MAX_GROUPS_PER_PRINCIPAL,
  MAX_MAPPED_GROUPS,
  MAX_SSO_PROVIDERS,
} from '../../../shared/limits.js';
import { allAtOnce, type Context, type Entry, isFull, isRefused, PAGE, pageFor } from '../entry.js';
import { type Account, copyAccount, newAccount } from '../principals.js';
import { randomText, times, uniqueName } from '../samples.js';
import { FILE, newFile, newFiles, newRepository } from '../states.js';

const MEMBERS = [10_000, 'members'] as const;
const GROUPS = [MAX_GROUPS_PER_PRINCIPAL, 'groups with all their grants'] as const;

/** The last of them gives `read` on `FILE`. */
function mostGroupGrants(repository: string): Grant[] {
  const prefixes = [
    ...times(MAX_GROUP_PREFIXES - 1, () => randomText(MAX_GROUP_PREFIX_BYTES / MAX_GROUP_PREFIXES)),
    FILE,
  ];
  return prefixes.map((pathPrefix) => ({ repository, actions: ['list', 'read'], pathPrefix }));
}

async function newGroups({ api, afterwards, sql }: Context, count: number, grants: () => Grant[]): Promise<string[]> {
  const stem = uniqueName('team');
  const names = times(count, (index) => `${stem}.${index}`);
  for (const name of names) await api.createGroup({ body: { name, grants: grants() } });
  afterwards(() => sql`delete from groups where starts_with(name, ${stem})`);
  return names;
}

async function crowdedGroup(
  context: Context,
  size: number,
): Promise<{ name: string; repository: string; member: Account }> {
  const [repository, member] = [await newRepository(context), await newAccount(context, [])];
  const [name = ''] = await newGroups(context, 1, () => mostGroupGrants(repository));
  await context.api.addMember({ name, principal: member.name });
  await copyAccount(context, member, size - 1);
  return { name, repository, member };
}

/** With the longest map, in which the values from "0" up name the groups. */
async function newProvider(
  context: Context,
  groups: readonly string[],
): Promise<{ name: string; set: () => Promise<unknown> }> {
  const { api, mock, sql } = context;
  const name = uniqueName('sso');
  const valueOf = (index: number): string => (index < groups.length ? String(index) : randomText(500));
  const set = (): Promise<unknown> => {
    const map = Object.fromEntries(
      times(MAX_MAPPED_GROUPS, (index) => [valueOf(index), groups[index % groups.length] ?? '']),
    );
    return api.setProvider({ name, body: { issuer: mock.url, clientId: name, groups: map } });
  };
  await set();
  context.afterwards(() => sql`delete from sso_providers where name = ${name}`);
  return { name, set };
}

export const PEOPLE: Entry[] = [
  {
    scenario: { name: 'group-grants', title: 'Changes the grants of a group with 10,000 members' },
    operations: ['updateGroup', 'setGroupGrants', 'getGroup'],
    size: MEMBERS,
    async prepare(context, size) {
      const { api } = context;
      const { name, repository, member } = await crowdedGroup(context, size);
      return async () => {
        await api.setGroupGrants({ name, repository, body: { grants: [] } });
        const isOut = await isRefused(member.api.getRepository({ repository }), 404);
        await api.updateGroup({ name, body: { grants: mostGroupGrants(repository) } });
        return isOut && (await api.getGroup({ name })).grants.length === MAX_GROUP_PREFIXES;
      };
    },
  },
  {
    operations: ['listMembers'],
    size: MEMBERS,
    async prepare(context, size) {
      const [{ name }, limit] = [await crowdedGroup(context, size), pageFor(size, MEMBERS)];
      return async () => isFull(await context.api.listMembers({ name, limit }), limit);
    },
  },
  {
    operations: ['deleteGroup', 'createGroup'],
    size: MEMBERS,
    singleUse: true,
    async prepare(context, size) {
      const { name, repository, member } = await crowdedGroup(context, size);
      return async () => {
        await context.api.deleteGroup({ name });
        await context.api.createGroup({ body: { name, grants: mostGroupGrants(repository) } });
        return isRefused(member.api.getRepository({ repository }), 404);
      };
    },
  },
  {
    operations: ['addMember', 'removeMember', 'explainRight'],
    size: GROUPS,
    async prepare(context, size) {
      const { api } = context;
      const [{ repository, id }, member] = [await newFile(context), await newAccount(context, [])];
      const [last = '', ...others] = await newGroups(context, size, () => mostGroupGrants(repository));
      for (const name of others) await api.addMember({ name, principal: member.name });
      return async () => {
        await api.addMember({ name: last, principal: member.name });
        const { allowed } = await member.api.explainRight({
          name: member.name,
          action: 'read',
          repository,
          path: FILE,
        });
        const found = await member.api.getArtifact({ repository, id });
        await api.removeMember({ name: last, principal: member.name });
        return allowed && found.id === id;
      };
    },
  },
  {
    scenario: {
      name: 'group-reads',
      title: 'Lists, searches and reads the feed as a member of 100 groups, four times at once',
    },
    operations: ['listAssets', 'search', 'listEvents'],
    size: GROUPS,
    async prepare(context, size) {
      const [{ repository }, { name: principal, api }] = [
        await newFiles(context, PAGE[0]),
        await newAccount(context, []),
      ];
      for (const name of await newGroups(context, size, () => mostGroupGrants(repository)))
        await context.api.addMember({ name, principal });
      return () =>
        allAtOnce(4, async () => {
          await api.listEvents({ repository, limit: PAGE[0] });
          const pages = [
            await api.listAssets({ repository }),
            await api.search({ repository: [repository], q: 'app' }),
          ];
          return pages.every(({ items }) => items.length === 1);
        });
    },
  },
  {
    operations: ['listGroups', 'listGroupGrants'],
    size: [PAGE[0] / 10, 'groups with all their grants'],
    async prepare(context, limit) {
      const { api } = context;
      const repository = await newRepository(context);
      await newGroups(context, limit, () => mostGroupGrants(repository));
      return async () =>
        isFull(await api.listGroups({ limit }), limit) &&
        isFull(await api.listGroupGrants({ repository, limit }), limit);
    },
  },
  {
    operations: ['setProvider', 'getProvider', 'deleteProvider', 'listProviders', 'getSignInOptions'],
    size: [MAX_SSO_PROVIDERS, 'providers'],
    async prepare(context, size) {
      const { api } = context;
      const groups = await newGroups(context, 1, () => []);
      for (let count = 1; count < size; count++) await newProvider(context, groups);
      const { name, set } = await newProvider(context, groups);
      return async () => {
        await api.deleteProvider({ name });
        await set();
        const [{ clientId }, { providers }] = [await api.getProvider({ name }), await api.getSignInOptions()];
        return clientId === name && providers.length === size && isFull(await api.listProviders({ limit: size }), size);
      };
    },
  },
  {
    operations: ['startSso', 'finishSso'],
    size: [MAX_GROUPS_PER_PRINCIPAL, 'claimed groups'],
    async prepare(context, size) {
      const { api, mock } = context;
      const { name } = await newProvider(context, await newGroups(context, size, () => []));
      return async () => {
        const { url, state, verifier, provider } = await api.startSso({ body: { provider: name } });
        const [sub, nonce] = [uniqueName('person'), new URL(url).searchParams.get('nonce')];
        const code = await mock.signToken({
          iss: mock.url,
          aud: name,
          sub,
          nonce,
          preferred_username: sub,
          groups: times(size, String),
        });
        const { token } = await api.finishSso({
          body: { provider, verifier, answer: String(new URLSearchParams({ code, state })) },
        });
        return (await context.apiOf(token).getCaller()).groups.length === size;
      };
    },
  },
];
