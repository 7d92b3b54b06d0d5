import { randomUUID } from 'node:crypto';
import type { Import } from '../../../sdk/node/index.js';
import { MAX_IMPORT_ITEMS, MAX_POLL_SECONDS, MAX_WEBHOOKS } from '../../../shared/limits.js';
import { type Context, type Entry, isFull, PAGE, until } from '../entry.js';
import { mostGrants, newAccount } from '../principals.js';
import { randomText, times, uniqueName } from '../samples.js';
import { FOLDER, newFile, newRepository } from '../states.js';

const URLS = [MAX_IMPORT_ITEMS, 'URLs'] as const;
/** So that the most items fill the largest body. */
const IMPORT_NAME_LENGTH = 480;

async function startImport(context: Context, size: number, nameLength = IMPORT_NAME_LENGTH): Promise<Import> {
  const names = times(size, () => randomText(nameLength));
  const items = names.map((path) => ({ url: `${context.mock.url}/files/${path}`, path }));
  return context.api.createImport({ repository: await newRepository(context), body: { items } });
}

export const ADMIN: Entry[] = [
  {
    operations: ['createRepository', 'updateRepository', 'getRepository'],
    prepare:
      ({ api }) =>
      async () => {
        const { name: repository } = await api.createRepository({ body: { name: uniqueName('new') } });
        await api.updateRepository({ repository, body: { readOnly: true, retention: { versions: { keepLast: 1 } } } });
        return (await api.getRepository({ repository })).readOnly;
      },
  },
  {
    operations: ['listRepositories'],
    size: PAGE,
    async prepare(context, limit) {
      const name = await newRepository(context);
      await context.seed.copyRows(
        'repositories',
        { name },
        times(limit, (index) => ({ name: `${name}.${index}` })),
      );
      const { api } = await newAccount(context, mostGrants('*', FOLDER));
      return async () => isFull(await api.listRepositories({ limit }), limit);
    },
  },
  {
    operations: ['updateLimits', 'getLimits'],
    prepare:
      ({ api }) =>
      async () => {
        const { backupsKept: before } = await api.getLimits();
        const backupsKept = (before % 100) + 1;
        return (await api.updateLimits({ body: { backupsKept } })).backupsKept === backupsKept;
      },
  },
  {
    operations: ['updateClass', 'listClasses'],
    prepare:
      ({ api }) =>
      async () => {
        const before = (await api.listClasses()).items.find(({ name }) => name === 'background');
        const weight = before?.weight === 1 ? 2 : 1;
        return (await api.updateClass({ name: 'background', body: { weight } })).weight === weight;
      },
  },
  {
    operations: ['getDiagnosis'],
    prepare:
      ({ api }) =>
      async () =>
        (await api.getDiagnosis()).concerns.some(({ check }) => check === 'backups'),
  },
  {
    operations: ['listGateways'],
    prepare:
      ({ api }) =>
      async () =>
        (await api.listGateways()).items.length === 1,
  },
  {
    operations: ['rotateSigningKey', 'listSigningKeys', 'deleteSigningKey'],
    size: [100, 'signing keys'],
    async prepare({ api, seed, sql, afterwards }, limit) {
      const { id: retired } = await api.rotateSigningKey();
      let { id: current } = await api.rotateSigningKey();
      await seed.copyRows(
        'signing_keys',
        { id: retired },
        times(limit, () => ({ id: randomUUID() })),
      );
      afterwards(async () => {
        await sql`delete from signing_keys where retired_at is not null`;
        await api.rotateSigningKey();
      });
      return async () => {
        const previous = current;
        ({ id: current } = await api.rotateSigningKey());
        await api.deleteSigningKey({ id: previous });
        return current !== previous && isFull(await api.listSigningKeys({ limit }), limit);
      };
    },
  },
  {
    operations: ['listJobs'],
    size: PAGE,
    async prepare({ api, sql }, limit) {
      await sql`insert into jobs (kind, state) select 'scrub', 'succeeded' from generate_series(1, ${limit}::int)`;
      return async () => isFull(await api.listJobs({ limit }), limit);
    },
  },
  {
    operations: ['retryJob'],
    singleUse: true,
    async prepare({ api, sql }) {
      const id = randomUUID();
      await sql`insert into jobs (id, kind, state) values (${id}, 'scrub', 'failed')`;
      return async () => (await api.retryJob({ id })).state === 'queued';
    },
  },
  {
    operations: ['listBackups', 'requestBackup', 'getProtection'],
    size: PAGE,
    async prepare({ api, sql }, limit) {
      await sql`
        insert into backups (state, scheduled, point, started_at, finished_at)
        select 'complete', true, n::text, now(), now() from generate_series(1, ${limit}::int) n`;
      return async () =>
        (await api.requestBackup()).state === 'requested' &&
        (await api.getProtection()).lastGood !== null &&
        isFull(await api.listBackups({ limit }), limit);
    },
  },
  {
    operations: ['getPaused', 'resumeAfterRestore'],
    size: [MAX_WEBHOOKS, 'paused webhooks'],
    singleUse: true,
    async prepare(context, size) {
      const { api, mock, seed, sql } = context;
      const { id } = await api.createWebhook({
        body: { url: `${mock.url}/hooks/`, repositories: [(await newFile(context)).repository] },
      });
      context.afterwards(() => sql`delete from webhooks`);
      await sql`update webhooks set paused = true`;
      await seed.copyRows(
        'webhooks',
        { id },
        times(size - 1, () => ({ id: randomUUID() })),
      );
      return async () => (await api.getPaused()).webhooks === size && (await api.resumeAfterRestore()).webhooks === 0;
    },
  },
  {
    operations: ['createImport', 'getImport', 'listImportItems'],
    size: URLS,
    prepare: (context, limit) => async () => {
      const { api } = context;
      const { id } = await startImport(context, limit);
      await until(
        context,
        async () => (await api.getImport({ id, waitSeconds: MAX_POLL_SECONDS })).state === 'finished',
      );
      return isFull(await api.listImportItems({ id, limit, outcome: 'added' }), limit);
    },
  },
  {
    operations: ['cancelImport'],
    size: URLS,
    prepare: (context, size) => async () => {
      const { id } = await startImport(context, size);
      return (await context.api.cancelImport({ id })).state === 'cancelled';
    },
  },
  {
    operations: ['listImports'],
    size: [PAGE[0], 'imports of 1,000 URLs'],
    async prepare(context, limit) {
      const { api, seed } = context;
      const { id } = await startImport(context, MAX_IMPORT_ITEMS, 12);
      await api.cancelImport({ id });
      const copies = times(limit - 1, () => randomUUID());
      await seed.copyRows(
        'imports',
        { id },
        copies.map((copy) => ({ id: copy })),
      );
      await seed.copyRows(
        'import_items',
        { import_id: id },
        copies.map((copy) => ({ import_id: copy })),
      );
      return async () => isFull(await api.listImports({ limit }), limit);
    },
  },
];
