import t from 'tap';
import { jobBarrier, seedFiles } from '#test/bulk.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const barrier = await jobBarrier(sql);
const jobOf = async ({ id }, query = '') => expectSuccess(await admin.get(`/api/v1/jobs/${id}?${query}`));
const ended = (job) => jobOf(job, 'waitSeconds=30');
const reached = (job) => eventually('a step is done', async () => (await jobOf(job)).progress.done > 0);

async function folderOf(options) {
  const { R, name } = await admin.repository();
  await seedFiles(cluster, name, 'big/', options);
  return {
    R,
    remove: async () => expectSuccess(await admin.post(`${R}/assets/delete-async`, { path: 'big/' })),
    undelete: (more) => admin.post(`${R}/assets/undelete-async`, { path: 'big/', ...more }),
    files: async () =>
      (await admin.all(`${R}/assets?prefix=big/`, 1000)).map(({ path, revision }) => `${path}#${revision}`),
    deletions: async () => (await admin.all(`${R}/deletions`)).map(({ artifacts }) => artifacts),
    used: async () => (await admin.get(R)).body.usedBytes,
  };
}

t.test('a large folder comes back in steps, and no file shows an old revision meanwhile', async (t) => {
  const { R, remove, undelete, files, deletions, used } = await folderOf({ files: 7, revisions: 100 });
  const [before, space] = [await files(), await used()];
  await ended(await remove());
  t.same(await deletions(), [700]);
  await barrier.at(1);
  const job = expectSuccess(await undelete());
  await reached(job);
  const half = await files();
  t.same([half.length, half.filter((file) => !before.includes(file))], [3, []]);
  t.equal(expectSuccess(await undelete()).id, job.id, 'a repeat joins the job');
  const removals = await Promise.all(
    half.map((file) => admin.post(`${R}/assets/move`, { from: file.split('#')[0], to: 'seed' })),
  );
  t.equal(removals.filter((answer) => outcome(answer) === '409 job_conflict').length, 1, 'the half-done file is held');

  expectSuccess(await admin.post(`/api/v1/jobs/${job.id}/cancel`));
  await barrier.lift();
  t.same(await deletions(), [450]);
  t.has(await ended(expectSuccess(await undelete())), { state: 'succeeded', progress: { done: 450 } });
  t.same([await files(), await used(), await deletions()], [before, space, []]);
});

t.test('a taken path or a full quota refuses it before anything is back', async (t) => {
  const { R, remove, undelete, files } = await folderOf({ files: 600 });
  await ended(await remove());
  expectSuccess(await admin.patch(R, { quotaBytes: 500 }));
  t.match(outcome(await undelete()), 'quota');
  expectSuccess(await admin.patch(R, { quotaBytes: null }));
  expectSuccess(await admin.put(`${R}/raw/big/00300`, 'anew'));
  t.equal(outcome(await undelete()), '409 name_taken');
  t.equal((await files()).length, 1);
});

t.test('of two files that one deletion took from one path, only one comes back', async (t) => {
  const { R, remove, undelete, files } = await folderOf({ files: 600 });
  await barrier.at(1);
  const removal = await remove();
  await reached(removal);
  expectSuccess(await admin.put(`${R}/raw/big/00001`, 'anew'));
  t.equal((await remove()).id, removal.id);
  await barrier.lift();
  await ended(removal);
  t.same(await files(), []);
  t.has(await ended(expectSuccess(await undelete())), { state: 'failed', error: { reason: 'name_taken' } });
  t.equal((await admin.all(`${R}/asset/history?path=big/00001`)).length, 1);
});

t.test('with skipTaken the others come back, and a taken path keeps its new file', async (t) => {
  const { R, remove, undelete, files, deletions } = await folderOf({ files: 4, revisions: 300 });
  await ended(await remove());
  for (const name of ['00001', '00003']) expectSuccess(await admin.put(`${R}/raw/big/${name}`, 'anew'));
  t.has(await ended(expectSuccess(await undelete({ skipTaken: true }))), {
    state: 'succeeded',
    progress: { done: 600 },
  });
  t.same(
    [await files(), await deletions()],
    [['big/00001#301', 'big/00002#300', 'big/00003#301', 'big/00004#300'], [600]],
  );
});
