import t from 'tap';
import { MAX_HOSTS } from '#shared/limits.js';
import { releases } from '#test/builds.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const HOSTS = Array.from({ length: 20 }, (_, index) => `web-${index}`);

/** Twenty hosts that run 1.0.0. */
async function fleet() {
  const made = await releases(admin, ['1.0.0', '2.0.0', '3.0.0']);
  const { R, agent, artifacts } = made;
  const running = new Map();
  const query = (host) => `name=app&stage=prod&host=${host}`;
  const ask = (host, more = '') =>
    agent.get(
      `${R}/packages/rollout/target?${query(host)}${running.has(host) ? `&running=${running.get(host).id}` : ''}${more}`,
    );
  const report = (host, body, client = agent) =>
    client.put(`${R}/packages/rollout/host?${query(host)}`, {
      running: running.get(host) ?? null,
      watching: true,
      ...body,
    });
  const target = async (host) => expectSuccess(await ask(host)).artifact;
  async function succeed(hosts) {
    for (const host of hosts) {
      const { id, version } = await target(host);
      running.set(host, { id, version });
      expectSuccess(await report(host));
    }
  }
  async function fail(host) {
    const { staging, version } = await target(host);
    expectSuccess(await report(host, { failure: { staging, version, problem: 'It broke.' } }));
  }
  async function given(version) {
    const targets = await Promise.all(HOSTS.map(target));
    return HOSTS.filter((_, index) => targets[index]?.id === artifacts[version].id);
  }
  const until = (what, condition) => eventually(what, async () => condition((await made.status()).stage));
  const served = async () =>
    (await agent.get(`${R}/packages/content?name=app&stage=prod`)).headers['x-package-version'];
  await made.stage('1.0.0');
  await succeed(HOSTS);
  return { ...made, ask, report, target, succeed, fail, given, until, served };
}

t.test('a rollout goes to the same hosts first, widens as they succeed, and ends as an ordinary staging', async (t) => {
  const { repository, stage, status, given, succeed, until, served, hosts } = await fleet();
  t.has(await status(), { outcome: 'succeeded', hosts: { current: 20 } });
  await stage('3.0.0', 'percent=10');
  const first = await given('3.0.0');
  await succeed(first);
  t.equal((await status()).outcome, 'succeeded', 'a plan that ends below 100% stays there');
  await stage('2.0.0', 'percent=10,50,100&reason=launch');
  t.same([first.length, await given('2.0.0')], [2, first]);
  t.has(await status(), { outcome: 'waiting', hosts: { current: 18, pending: 2 } });
  t.equal(await served(), '1.0.0', 'a plain download does not take part');

  await succeed(first);
  await until('it is at 50%', ({ rollout }) => rollout.percent === 50);
  await stage('2.0.0', 'percent=10,50,100');
  const half = await given('2.0.0');
  t.ok(half.length === 10 && first.every((host) => half.includes(host)), 'a repeat changes nothing');
  await succeed(half);
  await until('it is served', ({ serves, rollout }) => serves.version === '2.0.0' && !rollout);
  t.same([await served(), (await status()).outcome], ['2.0.0', 'waiting']);
  await succeed(HOSTS);
  t.equal((await status()).outcome, 'succeeded');
  t.same(
    new Set((await hosts()).map(({ state, running, wanted }) => `${state} ${running.version} ${wanted}`)),
    new Set(['current 2.0.0 2.0.0']),
  );

  const { items } = expectSuccess(await admin.get(`/api/v1/events?repository=${repository}`));
  t.same(
    items
      .filter(({ type }) => type.startsWith('rollout.'))
      .map(({ type, data }) => `${type} ${data.version} ${data.percent}`),
    [
      'rollout.started 3.0.0 10',
      'rollout.ended 3.0.0 10',
      'rollout.started 2.0.0 10',
      'rollout.advanced 2.0.0 50',
      'rollout.ended 2.0.0 100',
    ],
  );
  t.has(items.findLast(({ type }) => type === 'stage.changed').data, { actor: 'admin', reason: 'launch' });
});

t.test('failures halt it, staging anew goes on, and a rollback ends it', async (t) => {
  const { R, stage, status, given, succeed, fail, until, hosts, target, served } = await fleet();
  await stage('2.0.0', 'percent=20,100&maxFailures=1');
  const [good, bad, worse, late] = await given('2.0.0');
  const { staging } = await target(bad);
  await succeed([good]);
  await fail(bad);
  t.has(await status(), { outcome: 'waiting', hosts: { failed: 1 } });
  await fail(worse);
  await until('it halts', ({ rollout }) => rollout.halted);
  t.match(await status(), { outcome: 'failed', stage: { rollout: { percent: 20, halted: 'It failed on 2 hosts.' } } });
  t.same(await given('2.0.0'), [good], 'it gains no host, and loses none');
  t.has(
    (await hosts()).find(({ host }) => host === bad),
    { state: 'failed', wanted: '2.0.0', problem: 'It broke.' },
  );

  await stage('2.0.0', 'percent=20');
  t.same(await given('2.0.0'), [good, bad, worse, late]);
  t.not((await target(bad)).staging, staging);
  t.has(await status(), { hosts: { failed: 0, pending: 3 } });
  const { version } = expectSuccess(await admin.post(`${R}/packages/stages/rollback`, { name: 'app', stage: 'prod' }));
  t.same([version, await served(), (await given('1.0.0')).length], ['1.0.0', '1.0.0', 20]);
});

t.test('a rollout is halted by hand, and a change that has not seen the halt is refused', async (t) => {
  const { R, A, stage, status, given, succeed } = await fleet();
  const halt = (more) => admin.post(`${R}/packages/rollout/halt`, { name: 'app', stage: 'prod', ...more });
  t.equal(outcome(await halt()), '409 no_rollout');
  const seen = (await stage('2.0.0', 'percent=20,100')).stage.version;
  const [early] = await given('2.0.0');
  await succeed([early]);
  t.has(expectSuccess(await halt({ reason: 'slow pages' })).rollout, { halted: 'admin halted it: slow pages' });
  t.same([await given('2.0.0'), (await status()).outcome], [[early], 'failed']);
  t.equal(expectSuccess(await halt()).rollout.halted, 'admin halted it: slow pages', 'a second halt changes nothing');
  const late = await admin.put(`${A('2.0.0')}/stages/prod`, undefined, { 'if-match': `"${seen}"` });
  t.match([late.status, late.text], [412, 'the rollout of 2.0.0 has halted at 20%']);
});

t.test('a change that has not seen the latest step is refused', async (t) => {
  const { A, stage, given, succeed, until } = await fleet();
  const seen = (await stage('2.0.0', 'percent=10,50')).stage.version;
  await succeed(await given('2.0.0'));
  await until('it is at 50%', ({ rollout }) => rollout.percent === 50);
  t.equal(
    (await admin.put(`${A('2.0.0')}/stages/prod?percent=25`, undefined, { 'if-match': `"${seen}"` })).status,
    412,
  );
});

t.test('a status is set only from the one that the caller saw', async (t) => {
  const { A, quarantine } = await releases(admin, ['1.0.0']);
  const set = async (path, status, from) => (await admin.put(`${path}/status`, { status, from })).status;
  const other = await admin.repository();
  const copy = expectSuccess(await admin.post(`${A('1.0.0')}/promote`, { repository: other.name }));
  const owner = await admin.principal([{ repository: other.name, actions: ['promote'] }]);
  expectSuccess(await owner.put(`${other.R}/artifacts/${copy.id}/status`, { status: 'quarantined' }));
  await eventually('it is flagged', async () => (await admin.get(A('1.0.0'))).body.flagged);
  t.equal(await set(A('1.0.0'), 'approved', {}), 412);
  for (const attempt of ['first', 'repeated'])
    t.equal(await set(A('1.0.0'), 'approved', { flagged: true }), 200, attempt);
  await quarantine('1.0.0');
  t.equal(await set(A('1.0.0'), null, { status: 'approved' }), 412);
  expectSuccess(await admin.put(`${A('1.0.0')}/status`, { status: 'quarantined', reason: 'confirmed' }));
  t.equal(await set(A('1.0.0'), null, { status: 'quarantined' }), 412);
  t.equal(await set(A('1.0.0'), null, { status: 'quarantined', statusReason: 'confirmed' }), 200);
  t.equal(await set(A('1.0.0'), 'quarantined', { status: 'approved' }), 200, 'a quarantine is never held up');
});

t.test('a rollout keeps to rights and gates at each step, and protects its version', async (t) => {
  const { R, A, repository, stage, status, given, succeed, until, quarantine } = await fleet();
  const ci = await admin.principal([{ repository, actions: ['promote'] }]);
  const { version } = (await status()).stage;
  await stage('2.0.0', 'percent=5,100', ci);
  t.equal(
    outcome(await admin.put(`${A('3.0.0')}/stages/prod`, '', { 'if-match': `"${version}"` })),
    '412 precondition_failed',
  );
  t.match((await admin.delete(A('2.0.0'))).body, { reason: 'served', message: /gives app@2.0.0 to 5% of its hosts/ });
  await admin.patch(R, { retention: { versions: { keepLast: 1 } } });
  t.equal((await admin.post(`${R}/retention/preview`)).body.count, 0);

  await admin.patch(`/api/v1/principals/${ci.name}`, { grants: [{ repository, actions: ['list'] }] });
  await succeed(await given('2.0.0'));
  await until('it halts', ({ rollout }) => rollout.halted?.includes('can no longer stage it'));
  await quarantine('2.0.0');
  t.same([(await status()).stage.rollout, await given('2.0.0')], [undefined, []]);

  await admin.patch(R, { stages: [{ name: 'prod', requiresApproval: true }] });
  t.equal(outcome(await admin.put(`${A('3.0.0')}/stages/prod?percent=5`)), '409 gate_failed');
  for (const query of ['percent=0', 'percent=50,10', 'percent=101', 'percent=', 'maxFailures=1'])
    t.equal(outcome(await admin.put(`${A('3.0.0')}/stages/prod?${query}`)), '400 invalid_request');
});

t.test('a host that fell silent long ago holds nothing up, and one that did so after the change does', async (t) => {
  const { R, agent, stage, status, succeed, hosts } = await fleet();
  const [{ id }] = await sql`select id from principals where name = ${agent.name}`;
  const age = (host, span) =>
    sql`update hosts set reported_at = now() - ${span}::interval where principal_id = ${id} and host = ${host}`;
  await stage('2.0.0');
  await succeed(HOSTS.slice(2));
  await sql`update stage_states set changed_at = now() - interval '10 minutes' where package_id in (select package_id from hosts where principal_id = ${id})`;
  await Promise.all([age('web-0', '1 day'), age('web-1', '5 minutes')]);
  t.has(await status(), { outcome: 'waiting', hosts: { current: 18, silent: 2 } });
  t.equal((await admin.delete(`${R}/packages/rollout/host?name=app&stage=prod&host=web-1`)).status, 204);
  t.same([(await status()).outcome, (await hosts()).length], ['succeeded', 19]);
});

t.test("a report takes no write lock, is its principal's own, and has a limit", async (t) => {
  const { repository, agent, report, hosts } = await fleet();
  const other = await admin.principal([{ repository, actions: ['read'] }]);
  await sql.begin(async (lock) => {
    await lock`select from installation for update`;
    t.equal((await report('web-0', { running: null }, other)).status, 204);
  });
  t.same(
    (await hosts()).filter(({ host }) => host === 'web-0').map(({ principal, state }) => [principal, state]),
    [
      [agent.name, 'current'],
      [other.name, 'pending'],
    ],
  );
  await sql`
    insert into hosts (package_id, stage, principal_id, host, rank, watching)
    select package_id, stage, principal_id, 'h' || n, n, false from hosts, generate_series(2, ${MAX_HOSTS}::int) n
    where principal_id = (select id from principals where name = ${other.name})`;
  t.same([await report('new', {}, other), await report('web-0', {}, other), await report('new')].map(outcome), [
    '400 too_many',
    '204',
    '204',
  ]);
  t.equal((await report('web-0', { failure: { staging: '1', version: '1', problem: 'a\x1b[2J' } })).status, 400);
});

t.test('a poll ends when its own answer changes, and not for a revoked key', async (t) => {
  const { repository, agent, artifacts, ask, stage, quarantine, succeed, fail } = await fleet();
  const poll = async () => {
    const { cursor } = (await ask('web-0')).body;
    return [ask('web-0', `&after=${cursor}&waitSeconds=30`)];
  };
  let [waiting] = await poll();
  await stage('2.0.0');
  const { artifact } = (await waiting).body;
  t.equal(artifact.version, '2.0.0');
  await succeed(['web-0']);

  await stage('2.0.0');
  t.equal((await ask('web-0')).body.artifact.staging, artifact.staging, 'a repeat changes nothing');
  await fail('web-1');
  [waiting] = await poll();
  await stage('2.0.0');
  t.not((await waiting).body.artifact.staging, artifact.staging, 'after a failure, it is staged anew');
  const { items } = expectSuccess(await admin.get(`/api/v1/events?repository=${repository}`));
  t.equal(items.filter(({ type, artifactId }) => type === 'artifact.staged' && artifactId === artifact.id).length, 2);
  [waiting] = await poll();
  await quarantine('2.0.0');
  t.has((await waiting).body, { artifact: { version: '1.0.0' }, quarantined: [artifacts['2.0.0'].id] });

  [waiting] = await poll();
  await admin.delete(`/api/v1/keys/${agent.keyId}`);
  await stage('3.0.0');
  t.equal(outcome(await waiting), '401 credential_invalid');
});

t.test('the share counts hosts that install now and then, and not watchers that have stopped', async (t) => {
  const { agent, stage, given, report } = await fleet();
  await stage('3.0.0', 'percent=50');
  const firstHalf = await given('3.0.0');
  const own = sql`principal_id = (select id from principals where name = ${agent.name})`;
  await sql`update hosts set watching = false, reported_at = now() - interval '1 hour' where ${own}`;
  expectSuccess(
    await report(
      HOSTS.find((host) => !firstHalf.includes(host)),
      { watching: false },
    ),
  );
  await stage('2.0.0', 'percent=10');
  t.equal((await given('2.0.0')).length, 2);

  for (const watching of [true, false]) for (const host of firstHalf) expectSuccess(await report(host, { watching }));
  await stage('3.0.0', 'percent=10');
  t.equal((await given('3.0.0')).filter((host) => !firstHalf.includes(host)).length, 1);
});

t.test('failures are tolerated to the end, but not those of a whole step', async (t) => {
  const { stage, status, given, succeed, fail, until } = await fleet();
  await stage('2.0.0', 'percent=5,100&maxFailures=1');
  const [bad] = await given('2.0.0');
  await fail(bad);
  await until('it halts', ({ rollout }) => rollout.halted);

  await stage('2.0.0', 'percent=20,100&maxFailures=1');
  await fail(bad);
  await stage('2.0.0', 'percent=25,100&maxFailures=1');
  t.has(await status(), { hosts: { failed: 0 } }, 'a new plan has it try again');
  await fail(bad);
  const others = (hosts) => hosts.filter((host) => host !== bad);
  await succeed(others(await given('2.0.0')));
  await until('it is served', ({ rollout }) => !rollout);
  await fail(bad);
  await succeed(others(HOSTS));
  t.has(await status(), { outcome: 'succeeded', hosts: { failed: 1 } });
});

t.test("a stage's first rollout has nothing to go back to, and the refusal says how to end it", async (t) => {
  const { R, A, stage, status } = await releases(admin, ['1.0.0']);
  await stage('1.0.0', 'percent=10');
  t.match((await admin.post(`${R}/packages/stages/rollback`, { name: 'app', stage: 'prod' })).body, {
    reason: 'nothing_earlier',
    message: /take 1.0.0 out of the stage/,
  });
  expectSuccess(await admin.delete(`${A('1.0.0')}/stages/prod`));
  t.equal((await status()).stage.rollout, undefined);
});

t.test(
  'a rollout that began before its host was known reaches it, and a stopped watcher holds up only a later change',
  async (t) => {
    const { R, agent, artifacts, stage, status } = await releases(admin, ['1.0.0', '2.0.0', '3.0.0']);
    const report = async (host, version, watching = true) =>
      expectSuccess(
        await agent.put(`${R}/packages/rollout/host?name=app&stage=prod&host=${host}`, {
          running: version && { id: artifacts[version].id, version },
          watching,
        }),
      );
    const target = async (host) =>
      expectSuccess(await agent.get(`${R}/packages/rollout/target?name=app&stage=prod&host=${host}`)).artifact?.version;
    await stage('1.0.0', 'percent=1,100');
    t.equal(await target('a'), undefined);
    await report('a', null);
    await eventually('it gets the version', async () => (await target('a')) === '1.0.0');
    await report('a', '1.0.0');
    await eventually('the stage serves it', async () => (await status()).stage.serves);

    await report('b', '1.0.0');
    await report('b', '1.0.0', false);
    await stage('2.0.0');
    await report('a', '2.0.0');
    t.has(await status(), { outcome: 'succeeded', hosts: { current: 1, silent: 1 } });
    await report('b', '2.0.0');
    await stage('3.0.0');
    await report('b', '2.0.0', false);
    await report('a', '3.0.0');
    t.has(await status(), { outcome: 'waiting', hosts: { current: 1, silent: 1 } });
  },
);
