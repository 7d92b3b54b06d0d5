import t from 'tap';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;

/** A repository with versions of the package `app`, and what its tests ask of it. */
async function withVersions(versions, settings) {
  const { R, name: repository } = await admin.repository(settings);
  const A = {};
  for (const version of versions)
    A[version] =
      `${R}/artifacts/${expectSuccess(await admin.put(`${R}/packages/content`, upack({ name: 'app', version }))).id}`;
  return {
    R,
    repository,
    A,
    async stage(stage, ...staged) {
      for (const version of staged) expectSuccess(await admin.put(`${A[version]}/stages/${stage}`));
    },
    look: (stage = 'prod') => admin.get(`${R}/packages/stage?name=app&stage=${stage}`),
    rollBack: (client, headers) =>
      client.post(`${R}/packages/stages/rollback`, { name: 'app', stage: 'prod' }, headers),
    async served() {
      const answer = await admin.get(`${R}/packages/content?name=app&stage=prod`);
      return answer.headers['x-package-version'] ?? outcome(answer);
    },
    history: async () =>
      (await admin.all(`${R}/packages/stages/history?name=app&stage=prod`))
        .reverse()
        .map(({ action, version, serves, reason }) =>
          [action, version, '>', serves?.version ?? 'nothing', reason ?? ''].join(' ').trim(),
        ),
  };
}

const lastAudit = async () => (await admin.get('/api/v1/audit?limit=1')).body.items[0].id;

t.test('every change to what a stage serves has one line and one event, with its actor and its reason', async (t) => {
  const { R, repository, A, stage, served, history } = await withVersions(['1.0.0', '2.0.0', '3.0.0', '4.0.0']);
  await stage('prod', '1.0.0', '2.0.0', '3.0.0');
  await admin.put(`${A['4.0.0']}/stages/prod?reason=launch`);
  await admin.delete(`${A['4.0.0']}?force=true&reason=broken`);
  await admin.post(`${A['4.0.0']}/undelete`);
  t.equal(await served(), '3.0.0', 'undeleting does not put it back on top');
  await admin.put(`${A['3.0.0']}/status`, { status: 'deprecated', reason: 'slow', force: true });
  t.has((await admin.put(`${A['2.0.0']}/status`, { status: 'quarantined', reason: 'leak' })).body, {
    statusReason: 'leak',
    stages: [{ stage: 'prod', serves: { version: '1.0.0' }, previous: null }],
  });
  await admin.put(`${A['2.0.0']}/status`, { status: null });
  await admin.post(`${R}/packages/stages/rollback`, { name: 'app', stage: 'prod', reason: 'incident' });
  await admin.delete(`${A['1.0.0']}/stages/prod`);

  t.same(await history(), [
    'staged 1.0.0 > 1.0.0',
    'staged 2.0.0 > 2.0.0',
    'staged 3.0.0 > 3.0.0',
    'staged 4.0.0 > 4.0.0 launch',
    'deleted 4.0.0 > 3.0.0 broken',
    'unstaged 4.0.0 > 3.0.0 It was undeleted, which stages nothing',
    'deprecated 3.0.0 > 2.0.0 slow',
    'quarantined 2.0.0 > 1.0.0 leak',
    'reinstated 2.0.0 > 2.0.0',
    'rolled back 2.0.0 > 1.0.0 incident',
    'unstaged 1.0.0 > nothing',
  ]);
  const events = (await admin.all(`/api/v1/events?repository=${repository}`)).filter(
    ({ type }) => type === 'stage.changed',
  );
  t.same(
    events.map(({ data }) => data.serves?.version),
    ['1.0.0', '2.0.0', '3.0.0', '4.0.0', '3.0.0', '2.0.0', '1.0.0', '2.0.0', '1.0.0', undefined],
  );
  t.has(events[4], {
    artifactId: undefined,
    data: {
      name: 'app',
      stage: 'prod',
      action: 'deleted',
      served: { version: '4.0.0' },
      actor: 'admin',
      reason: 'broken',
    },
  });
  t.equal((await admin.all(`/api/v1/audit?repository=${repository}&action=stage.changed`)).length, events.length);
});

t.test('the served version is deleted or deprecated only by force, and by someone who may promote', async (t) => {
  const { repository, A, stage, served } = await withVersions(['1.0.0', '2.0.0']);
  await stage('prod', '1.0.0', '2.0.0');
  const janitor = await admin.principal([{ repository, actions: ['delete'] }]);
  const before = await lastAudit();
  const refused = await admin.delete(A['2.0.0']);
  t.has(refused, { status: 409, body: { reason: 'served', details: { stages: ['prod'] } } });
  t.match(refused.body.message, 'prod serves app@2.0.0, and would then serve 1.0.0');
  t.equal(outcome(await admin.put(`${A['2.0.0']}/status`, { status: 'deprecated' })), '409 served');
  t.equal(outcome(await janitor.delete(`${A['2.0.0']}?force=true`)), '403 permission_missing');
  t.equal(await lastAudit(), before);

  t.equal((await janitor.delete(A['1.0.0'])).status, 204, 'one beneath it needs no force');
  await janitor.post(`${A['1.0.0']}/undelete`);
  await admin.delete(`${A['2.0.0']}?force=true`);
  t.equal(await served(), '1.0.0', 'and has its place again');
});

t.test('a stale If-Match gets 412, says what has changed, and changes nothing', async (t) => {
  const { A, stage, look, rollBack, served } = await withVersions(['1.0.0', '2.0.0', '3.0.0', '4.0.0']);
  t.has(await look(), { headers: { etag: '"0"' }, body: { serves: null, version: 0 } });
  t.equal((await admin.put(`${A['1.0.0']}/stages/prod`, undefined, { 'if-match': '"0"' })).status, 200);
  await stage('prod', '2.0.0', '3.0.0');
  const seen = { 'if-match': (await look()).headers.etag };
  const answers = await Promise.all([rollBack(admin, seen), rollBack(admin, seen)]);
  t.same(answers.map(outcome).sort(), ['200', '412 precondition_failed']);
  t.match(answers.find(({ status }) => status === 412).body.message, 'It serves 2.0.0, as admin left it');
  const before = await lastAudit();
  t.equal((await admin.put(`${A['4.0.0']}/stages/prod`, undefined, seen)).status, 412);
  t.equal((await admin.delete(`${A['2.0.0']}/stages/prod`, seen)).status, 412);
  t.same([await served(), await lastAudit()], ['2.0.0', before]);

  await stage('prod', '4.0.0');
  const promised = await look();
  t.equal(promised.body.previous.version, '2.0.0');
  await admin.put(`${A['2.0.0']}/status`, { status: 'quarantined' });
  t.equal(
    (await rollBack(admin, { 'if-match': promised.headers.etag })).status,
    412,
    'the tag covers what a rollback leaves',
  );
});

t.test('gates name all that is missing, and hold for admins and for every way onto a stage', async (t) => {
  const { R, repository, A, stage, look, rollBack, served } = await withVersions(['1.0.0', '2.0.0']);
  const manager = await admin.principal([{ repository, actions: ['promote', 'delete'] }]);
  const group = await admin.group([], manager);
  const declare = async (stages) => outcome(await admin.patch(R, { stages }));
  t.equal(await declare([{ name: 'prod', after: 'test' }, { name: 'test' }]), '400 invalid_request');
  t.equal(await declare([{ name: 'prod', group: 'nobody' }]), '404 group_not_found');
  t.equal(await declare([{ name: 'test' }, { name: 'prod', requiresApproval: true, after: 'test', group }]), '200');

  const before = await lastAudit();
  const typo = await admin.put(`${A['1.0.0']}/stages/prdo`);
  t.has(typo.body, { reason: 'stage_unknown', message: `${repository} has no stage prdo. Its stages are test, prod.` });
  t.equal(outcome(await look('prdo')), '400 stage_unknown');
  t.has(await admin.put(`${A['1.0.0']}/stages/prod`), {
    status: 409,
    body: {
      reason: 'gate_failed',
      details: {
        missing: [{ requires: 'approval' }, { requires: 'stage', name: 'test' }, { requires: 'group', name: group }],
      },
    },
  });
  t.equal(await lastAudit(), before);

  for (const version of ['1.0.0', '2.0.0']) {
    await stage('test', version);
    await manager.put(`${A[version]}/status`, { status: 'approved' });
    t.equal((await manager.put(`${A[version]}/stages/prod`)).status, 200);
  }
  const top = A['2.0.0'];
  for (const attempt of [
    () => rollBack(admin),
    () => admin.delete(`${top}/stages/prod`),
    () => admin.delete(`${top}?force=true`),
    () => admin.put(`${top}/status`, { status: 'deprecated', force: true }),
  ])
    t.equal(outcome(await attempt()), '409 gate_failed');
  t.equal(
    (await admin.put(`${top}/status`, { status: 'quarantined' })).status,
    200,
    'a quarantine always goes through',
  );
  t.equal(outcome(await admin.put(`${top}/status`, { status: 'approved' })), '409 gate_failed');
  t.equal(outcome(await manager.put(`${top}/status`, { status: null })), '409 gate_failed');
  t.equal(await served(), '1.0.0');
  t.equal((await manager.put(`${top}/status`, { status: 'approved' })).status, 200);
  t.equal(await served(), '2.0.0');

  await declare([{ name: 'test' }]);
  t.equal((await rollBack(admin)).body.version, '1.0.0', 'a stage that is no longer declared can be rolled back');
  t.equal(outcome(await admin.put(`${top}/stages/prod`)), '400 stage_unknown');
});

t.test('one listing has what every stage serves, for the packages that the caller may see', async (t) => {
  const { R, repository, A, stage } = await withVersions(['1.0.0', '2.0.0']);
  await stage('test', '1.0.0', '2.0.0');
  await stage('prod', '1.0.0');
  const { id } = expectSuccess(
    await admin.put(`${R}/packages/content`, upack({ group: 'web', name: 'Shop', version: '5.0.0' })),
  );
  await admin.put(`${R}/artifacts/${id}/stages/prod`);
  const board = async (client, query = '') =>
    (await client.all(`${R}/stages${query}`, 1)).map(({ name, stage, serves }) => `${name} ${stage} ${serves.version}`);
  t.same(await board(admin), ['app prod 1.0.0', 'app test 2.0.0', 'Shop prod 5.0.0']);
  t.same(await board(admin, '?stage=prod'), ['app prod 1.0.0', 'Shop prod 5.0.0']);
  const narrow = await admin.principal([{ repository, actions: ['list'], pathPrefix: 'web' }]);
  t.same(await board(narrow), ['Shop prod 5.0.0']);
  t.same(
    (await narrow.all(`/api/v1/events?repository=${repository}`)).filter(({ type }) => type === 'stage.changed').length,
    1,
  );
  t.same(
    (await admin.all(`${R}/packages/versions?name=app`)).map(({ servedBy }) => servedBy),
    [['test'], ['prod']],
  );
  t.has((await admin.get(A['1.0.0'])).body, { stages: ['prod', 'test'], servedBy: ['prod'] });
});

t.test('a purge tells that its stages serve nothing, and a verification finds a record that is wrong', async (t) => {
  const { R, repository, stage } = await withVersions(['1.0.0'], { scratch: true });
  await stage('prod', '1.0.0');
  t.same(await cluster.verify(), []);
  const ofRepository = cluster.sql`package_id in (select p.id from packages p join repositories r on r.id = repository_id where r.name = ${repository})`;
  await cluster.sql`update stage_states set previous_id = served_id where ${ofRepository}`;
  t.has(await cluster.verify(), [{ check: 'stages whose record is not what they serve', examples: ['app prod'] }]);
  await admin.delete(`${R}?purge=true`);
  t.has((await admin.all(`/api/v1/audit?repository=${repository}&action=stage.changed`))[0].data, {
    action: 'deleted',
    serves: null,
  });
});
