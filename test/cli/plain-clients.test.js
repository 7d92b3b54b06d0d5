import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { build, releases } from '#test/builds.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, sha256, uniqueName } from '#test/http.js';
import { eventually, runToEnd } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const { R, A, agent, stage, publish, quarantine } = await releases(admin, ['1.0.0', '2.0.0']);
const AUTH = `Authorization: Bearer ${agent.token}`;
const since = (date) => ({ 'if-modified-since': date });

/** The answer whose date has come, and so brings 304. */
const settled = (path) =>
  eventually('the date has come', async () => {
    const answer = await agent.get(path);
    return (await agent.get(path, since(answer.headers['last-modified']))).status === 304 && answer;
  });

/** After each change, no date that a client may hold with other bytes brings 304. */
async function neverStale(t, path, changes) {
  const held = [];
  for (const [index, change] of changes.entries()) {
    await change();
    for (const answer of [await agent.get(path), ...(index % 3 === 2 ? [await settled(path)] : [])]) {
      const { etag, date, 'last-modified': modified } = answer.headers;
      t.ok(Date.parse(modified) <= Date.parse(date) + 1000 && Date.parse(modified) <= Date.now());
      for (const earlier of held.filter((each) => each.etag !== etag)) {
        const { status, headers } = await agent.get(path, since(earlier.date));
        t.equal(status, 200);
        t.notOk(Date.parse(headers['last-modified']) <= Date.parse(earlier.date), 'nor a date that curl takes for old');
      }
      held.push({ etag, date: modified }, { etag, date: new Date().toUTCString() });
    }
  }
}

t.test('a name never answers 304 for other bytes', async (t) => {
  t.jobs = 3;
  t.test('a path: two changes in a second, a deleted revision, a new file, a move and an undeletion', (t) => {
    const path = `${R}/raw/moving`;
    let last;
    const put = (text) => async () => (last = expectSuccess(await admin.put(path, text)));
    const remove = async () => expectSuccess(await admin.delete(`${R}/asset?path=moving`));
    return neverStale(t, path, [
      ...[put('a'), put('b'), put('c')],
      async () => expectSuccess(await admin.delete(`${R}/artifacts/${last.id}`)),
      async () => expectSuccess(await admin.post(`${R}/artifacts/${last.id}/undelete`)),
      () => remove().then(put('d')),
      async () => {
        await Promise.all([admin.put(`${R}/raw/other`, 'e'), remove()]);
        expectSuccess(await admin.post(`${R}/assets/move`, { from: 'other', to: 'moving' }));
      },
    ]);
  });
  t.test('a stage, with a rollback', (t) =>
    neverStale(t, `${R}/packages/content?name=app&stage=prod`, [
      ...[() => stage('1.0.0'), () => stage('2.0.0'), () => undefined],
      async () => expectSuccess(await admin.post(`${R}/packages/stages/rollback`, { name: 'app', stage: 'prod' })),
    ]),
  );
  t.test('the latest version, with a quarantine', (t) =>
    neverStale(t, `${R}/packages/content?name=app`, [
      () => undefined,
      () => publish('3.0.0'),
      () => undefined,
      () => quarantine('3.0.0'),
    ]),
  );
});

t.test('bytes that never change take any later date, until the database is set back', async (t) => {
  await admin.put(`${R}/raw/still`, 'x');
  const [later, earlier] = [new Date(Date.now() + 5000).toUTCString(), new Date(0).toUTCString()];
  const statuses = (headers) =>
    Promise.all(
      [`${R}/raw/still`, `${R}/packages/content?name=app&version=1.0.0`, `${A('1.0.0')}/content`].map(
        async (path) => (await agent.get(path, headers)).status,
      ),
    );
  t.same(await statuses(since(later)), [304, 304, 304]);
  for (const headers of [
    since(earlier),
    since('2999'),
    { ...since(later), 'if-none-match': '"other"' },
    { 'if-unmodified-since': later },
  ])
    t.same(await statuses(headers), [200, 200, 200]);
  t.same(await statuses({ 'if-unmodified-since': earlier }), [412, 412, 412]);
  await sql`update installation set set_back = extract(epoch from now()) - 5`;
  t.same(await statuses(since(later)), [200, 200, 304]);
  await sql`update installation set set_back = null`;
});

t.test('curl -z and wget -N download a file once, and again at once when it changes', async (t) => {
  t.jobs = 2;
  for (const [program, argsFor] of [
    ['curl', (url) => ['-fsS', '-R', '-z', 'file', '-o', 'file', '-H', AUTH, '-w', '%{http_code}', url]],
    ['wget', (url) => ['-N', '-S', '--header', AUTH, url]],
  ])
    t.test(program, async (t) => {
      const [cwd, path] = [scratchDirectory(), `${R}/raw/${program}/file`];
      async function fetch() {
        const { status, stdout, stderr } = await runToEnd(program, argsFor(cluster.url + path), { cwd });
        return [
          status,
          /\b(200|304)\b/.exec(stdout || /HTTP\/1.1.*/.exec(stderr))[0],
          readFileSync(join(cwd, 'file'), 'utf8'),
        ].join(' ');
      }
      await admin.put(path, 'one');
      t.same([await fetch(), await fetch()], ['0 200 one', '0 304 one']);
      for (const text of ['two', 'six', 'one']) {
        await admin.put(path, text);
        t.equal(await fetch(), `0 200 ${text}`);
      }
      await eventually('it stops downloading', async () => (await fetch()) === '0 304 one');
    });
});

t.test('sha256sum checks a download against the line that Sluice gives', async (t) => {
  const cwd = scratchDirectory();
  await admin.put(`${R}/raw/dir/a%20b.txt`, 'text');
  for (const [query, name, bytes] of [
    ['raw/dir/a%20b.txt?sha256sum', 'a b.txt', 'text'],
    ['packages/content?name=app&version=1.0.0&sha256sum', 'app-1.0.0.upack', build('1.0.0')],
    ['asset/content?path=dir/a%20b.txt&sha256sum=back%5Cslash', 'back\\slash', 'text'],
  ]) {
    writeFileSync(join(cwd, 'sums'), (await agent.get(`${R}/${query}`)).text);
    writeFileSync(join(cwd, name), bytes);
    t.equal((await runToEnd('sha256sum', ['-c', '--strict', 'sums'], { cwd })).status, 0, name);
  }
  t.equal((await agent.get(`${R}/raw/dir/a%20b.txt?sha256sum`)).text, `${sha256('text')}  a b.txt\n`);
  t.equal((await agent.get(`${R}/raw/dir/a%20b.txt?sha256sum=a%0Ab`)).status, 400);
});

t.test("Ansible's get_url, as the guide has it, downloads only what has changed", async (t) => {
  const own = await releases(admin, ['1.0.0', '2.0.0']);
  const [cwd, guide] = [
    scratchDirectory(),
    readFileSync(new URL('../../docs/guides/plain-clients.md', import.meta.url), 'utf8'),
  ];
  const dest = join(cwd, uniqueName('shop'));
  const task = /```yaml\n([^`]+)```/
    .exec(guide)[1]
    .replace('/releases/', `/${own.repository}/`)
    .replace('name=shop', 'name=app');
  writeFileSync(
    join(cwd, 'play.yml'),
    `- hosts: localhost\n  gather_facts: false\n  tasks:\n${task.replace(/dest: .*/, `dest: ${dest}`).replace(/^/gm, '    ')}`,
  );
  const variables = JSON.stringify({ sluice_url: cluster.url, sluice_token: own.agent.token });
  async function play(version) {
    await own.stage(version);
    const { status, stdout } = await runToEnd('ansible-playbook', ['-v', '-c', 'local', '-e', variables, 'play.yml'], {
      cwd,
      env: { HOME: cwd, LC_ALL: 'C.UTF-8' },
    });
    t.ok(status === 0 && readFileSync(dest).equals(build(version)), stdout.slice(-200));
    return /"msg": "(OK|file already exists)/.exec(stdout)[1];
  }
  t.same([await play('2.0.0'), await play('2.0.0'), await play('1.0.0')], ['OK', 'file already exists', 'OK']);
});
