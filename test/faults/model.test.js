import { randomBytes } from 'node:crypto';
import fc from 'fast-check';
import t from 'tap';
import { Database } from '#control/platform/database.js';
import { collect } from '#control/upkeep/collector/collector.js';
import { KiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { faultyDatabase } from '#test/database-faults.js';
import { faultyDisk } from '#test/disk.js';
import { startHistory } from '#test/history-model.js';
import { outcome, sha256 } from '#test/http.js';
import { eventually } from '#test/processes.js';

const database = faultyDatabase();
const cluster = await startCluster(t, {}, database);
const { sql } = cluster;
const disk = faultyDisk(cluster.store);
const admin = cluster.admin.via((await cluster.spawnGateway(disk.env)).url);
await cluster.gateway.stop();
cluster.admin = admin;
const collector = new Database({ url: cluster.env.SLUICE_DATABASE_URL });
t.teardown(() => collector.close());
const repositories = [await admin.repository(), await admin.repository()];
await admin.patch('/api/v1/admin/limits', { gcGraceSeconds: 60 });

/** A longer search takes other values from the environment. */
const SEED = Number(process.env.MODEL_SEED ?? 8470);
const ROUNDS = Number(process.env.MODEL_ROUNDS ?? 3);

const dice = fc.sample(fc.nat(), { seed: SEED, numRuns: 20_000 });
const pick = (items) => items[dice.pop() % items.length];

/** Every artifact that was acknowledged. `live` and `referenced` are undefined while an answer about them was lost. */
const model = new Map();
const where = (test) => [...model.values()].filter(test);
const at = ({ repository, id }) => `/api/v1/repositories/${repository}/artifacts/${id}`;

function acknowledge({ status, body }, hash) {
  if (status < 300) model.set(body.id, { live: true, referenced: false, ...model.get(body.id), ...body, sha256: hash });
}

async function put(R, path) {
  const bytes = randomBytes(pick([10, 300 * KiB]));
  acknowledge(await admin.put(`${R}/raw/${path}`, bytes), sha256(bytes));
}

/** Each gets an artifact that is surely live, unreferenced and in the first repository. */
const OPERATIONS = {
  publish: () => put(repositories[0].R, `file-${dice.length}`),
  overwrite: ({ path }) => put(repositories[0].R, path),
  promote: async (artifact) =>
    acknowledge(await admin.post(`${at(artifact)}/promote`, { repository: repositories[1].name }), artifact.sha256),
  async reference(artifact) {
    artifact.referenced = (await admin.put(`${at(artifact)}/references/held`)).status < 300 || undefined;
  },
  async delete() {
    const artifact = pick(where(({ live }) => live));
    const { status } = await admin.delete(at(artifact));
    if (status === 204 && artifact.referenced) throw new Error('A referenced artifact was deleted');
    if (status !== 409) artifact.live = status === 204 ? false : undefined;
  },
  async undelete() {
    const artifact = pick(where(({ live }) => !live));
    const { status } = artifact ? await admin.post(`${at(artifact)}/undelete`) : {};
    if (status === 200 || status >= 500) artifact.live = status === 200 || undefined;
  },
  async download(artifact) {
    const answer = await admin.get(`${at(artifact)}/content`).catch(() => undefined);
    if (answer?.status === 200 && sha256(answer.bytes) !== artifact.sha256) throw new Error('Wrong bytes were served');
    if (answer?.status === 404) throw new Error('A live artifact was not found');
  },
  async collect() {
    await sql`update artifacts set deleted_at = deleted_at - interval '1 hour' where deleted_at is not null`;
    await collect(collector, performance.now() + 5000).catch(() => undefined);
    // A failed upload has the gateway sweep at once.
    await admin.put(`${repositories[0].R}/raw/refused`, 'x', { 'x-checksum-sha256': sha256('y') });
  },
};

async function subject() {
  const isFit = ({ live, referenced, repository }) =>
    live && referenced === false && repository === repositories[0].name;
  while (where(isFit).length < 2) await OPERATIONS.publish();
  return pick(where(isFit));
}

/** A file that the gateway has read before may be served with no call to the disk. */
async function neverRead() {
  await OPERATIONS.publish();
  return [...model.values()].at(-1);
}

t.test('whatever call fails, nothing acknowledged is lost and nothing is left over', async (t) => {
  const names = Object.keys(OPERATIONS);
  for (const [layer, faults] of Object.entries({ database, disk })) {
    for (const name of layer === 'disk' ? ['publish', 'overwrite', 'download', 'collect'] : names) {
      let injected = 0;
      for (const when of ['before', 'after']) {
        for (let fired = true, nth = 1; fired; nth++) {
          await OPERATIONS[pick(names)](await subject());
          if (name === 'undelete' || name === 'collect') await OPERATIONS.delete(await subject());
          const artifact = await (name === 'download' ? neverRead() : subject());
          const disarm = faults.failNth(nth, when);
          await OPERATIONS[name](artifact);
          fired = disarm();
          injected += Number(fired);
        }
      }
      t.ok(injected >= 2, `${name}: ${injected} faults of the ${layer}`);
    }
  }

  // A read that failed may have had its blob marked. Reading the store again finds it whole.
  await sql`update segments set sweep_after = now() where state = 'deleting'`;
  await cluster.collect();
  await eventually('no stray byte or reservation is left', () => cluster.isTidy());
  t.same(await cluster.verify(), []);
  const live = where(({ live }) => live);
  const read = await Promise.all(
    live.map(async (artifact) => sha256((await admin.get(`${at(artifact)}/content`)).bytes)),
  );
  t.same(
    read,
    live.map((artifact) => artifact.sha256),
    `${live.length} live artifacts read back`,
  );
  const gone = await Promise.all(
    where(({ live }) => live === false).map(async (artifact) => outcome(await admin.get(at(artifact)))),
  );
  t.same(new Set(gone), new Set(['404 artifact_not_found']));
  t.equal((await admin.get('/api/v1/admin/usage')).body.reclaimableBytes, '0');
});

t.test(
  'whenever the database goes back or a file is damaged, no acknowledged byte and no good copy is lost',
  async (t) => {
    const history = await startHistory(t, pick);
    const endings = ['putBack', 'accept', 'miss'];
    for (let round = 0; round < ROUNDS; round++) {
      await history.work(2);
      const copy = await history.copyDatabase();
      await history.work(pick([2, 3, 4]));
      const ending = endings[round % endings.length];
      await history[ending](copy);
      await history.work(2);
      t.same(await history.lostKeys(), [], `${ending}: the store has all that was acknowledged`);
      t.same(await history.wrongAnswers(), [], `${ending}: the catalog is that of the history which went on`);
    }
    t.same(await history.unmendedKeys(), [], 'the vault ends with every segment of which a good copy was left');
    t.same(history.lostCopies, [], 'no backup lost a good copy');
    t.same(history.unused(), [], 'each kind of step was taken');
  },
);
