import { randomBytes } from 'node:crypto';
import {
  KiB,
  MAX_ARCHIVE_ENTRIES,
  MAX_HOSTS,
  MAX_PAGE_SIZE,
  MAX_PROBLEM_LENGTH,
  MAX_RANGES,
  MiB,
} from '../../../shared/limits.js';
import { allAtOnce, type Context, type Entry, isFull, pageFor } from '../entry.js';
import { packageOf, randomText, times } from '../samples.js';
import { newRepository, PACKAGE, publish, purgedAfterwards, SharedState, STAGE } from '../states.js';

const ENTRIES = [MAX_ARCHIVE_ENTRIES, 'entries'] as const;
const HOSTS = [MAX_HOSTS, 'hosts'] as const;
const CONNECTIONS = 64;

/** Its path, below the repositories. */
const largestPackage = new SharedState(async (testbed, entries) => {
  const repository = await newRepository(testbed);
  const bytes = packageOf({ ...PACKAGE, version: '1.0.0' }, entries - 1);
  const { id } = await testbed.admin.publish(repository, new Blob([bytes]));
  return `${repository}/artifacts/${id}`;
});

async function lengthOf({ transfer }: Context, path: string): Promise<number> {
  return (await (await transfer(path)).arrayBuffer()).byteLength;
}

async function stageWithHosts(
  context: Context,
  hosts: number,
): Promise<typeof PACKAGE & { repository: string; stage: string }> {
  const { api, sql } = context;
  const of = { ...PACKAGE, repository: await newRepository(context), stage: STAGE };
  const id = await publish(context, of.repository, { ...PACKAGE, version: '1.0.0' });
  await api.stageVersion({ repository: of.repository, id, stage: STAGE });
  await api.reportHost({ ...of, host: 'first', body: { running: { id, version: '1.0.0' } } });
  await sql`
    insert into hosts (package_id, stage, principal_id, host, rank, watching, problem)
    select package_id, stage, principal_id, n || ${randomText(240)}::text, n, true, ${randomText(MAX_PROBLEM_LENGTH)}
    from hosts, generate_series(2, ${hosts}::int) n where running_id = ${id}`;
  return of;
}

export const INSTALLS: Entry[] = [
  {
    operations: ['listEntries', 'downloadEntry'],
    size: ENTRIES,
    async prepare(context, size) {
      const path = await largestPackage.get(context, size);
      const last = `package/${(size - 2) % 1000}/${size - 2}`;
      return async () =>
        (await lengthOf(context, `${path}/entries?limit=${MAX_PAGE_SIZE}&after=${size >> 1}`)) > 100 * KiB &&
        (await lengthOf(context, `${path}/entries/content?path=${last}`)) === 1;
    },
  },
  {
    operations: ['downloadChunkIndex'],
    size: ENTRIES,
    singleUse: true,
    async prepare(context, size) {
      const path = await largestPackage.take(context, size);
      return async () => (await lengthOf(context, `${path}/chunks`)) > size;
    },
  },
  {
    operations: ['downloadRanges'],
    size: [CONNECTIONS, 'connections'],
    async prepare(context, connections) {
      const repository = await purgedAfterwards(context);
      const { id } = await context.admin.put(repository, 'file', new Blob([randomBytes(64 * MiB)]));
      const ranges = times(MAX_RANGES, (index) => `${(index + 1) * 128 * KiB - 1}-${(index + 1) * 128 * KiB}`).join(
        '_',
      );
      const path = `${repository}/artifacts/${id}/ranges?bytes=${ranges}`;
      return () => allAtOnce(connections, async () => (await lengthOf(context, path)) === 2 * MAX_RANGES);
    },
  },
  {
    operations: ['getRollout', 'listHosts', 'forgetHost', 'stageVersion', 'haltRollout'],
    size: HOSTS,
    async prepare(context, size) {
      const { api } = context;
      const of = await stageWithHosts(context, size);
      const version = { repository: of.repository, stage: STAGE };
      const id = await publish(context, of.repository, { ...PACKAGE, version: '2.0.0' });
      const limit = pageFor(size, HOSTS);
      return async () => {
        await api.stageVersion({ ...version, id, percent: '50,100' });
        await api.forgetHost({ ...of, host: 'first' });
        const [{ hosts }, page] = [await api.getRollout(of), await api.listHosts({ ...of, limit })];
        await api.haltRollout({ repository: of.repository, body: { ...PACKAGE, stage: STAGE } });
        await api.unstageVersion({ ...version, id });
        return hosts.pending + hosts.silent === size - 1 && isFull(page, limit);
      };
    },
  },
  {
    operations: ['reportHost', 'getTarget'],
    size: [2000, 'hosts'],
    async prepare(context, size) {
      const { api } = context;
      const of = await stageWithHosts(context, MAX_HOSTS - 2000);
      const failure = { staging: '1', version: '1.0.0', problem: randomText(MAX_PROBLEM_LENGTH) };
      return () =>
        allAtOnce(size, async (index) => {
          const host = `host-${index}`;
          await api.reportHost({ ...of, host, body: { running: null, failure } }, { retry: true });
          return (await api.getTarget({ ...of, host })).artifact !== null;
        });
    },
  },
];
