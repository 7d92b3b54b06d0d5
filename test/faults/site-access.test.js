import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { SluiceClient } from '#sdk/node/index.js';
import { MiB } from '#shared/limits.js';
import { build, noise, releases } from '#test/builds.js';
import { faultProxy, shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { Client, expectSuccess, outcome, readAnswer, sha256 } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { addSite } from '#test/sites.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const LARGE = noise('large', 24 * MiB);

async function world(t, settings = () => ({}), options = {}) {
  const made = await releases(admin, ['1.0.0', '2.0.0']);
  const site = await addSite(t, cluster, settings(made.repository), options);
  const large = { url: `${made.R}/raw/large`, ...expectSuccess(await admin.put(`${made.R}/raw/large`, LARGE)) };
  const tokenFor = async ({ id }) =>
    expectSuccess(
      await made.agent.post('/api/v1/transfers', { action: 'download', repository: made.repository, artifactId: id }),
    );
  /** Two heartbeats from now, the site has heard and asked about all that has happened so far. */
  async function settled() {
    const beats = () => site.link.requests.filter(({ url }) => url === '/site/heartbeat').length;
    const before = beats();
    await eventually('the site has caught up', () => beats() >= before + 3);
  }
  return { ...made, site, link: site.link, here: made.agent.via(site.url), large, tokenFor, settled };
}

const isCutShort = ({ method, status, sent }) => method === 'GET' && status === 200 && sent > 0 && sent < LARGE.length;

function isCut(running) {
  return readAnswer(running).then(
    () => false,
    () => true,
  );
}

t.test('all else passes through, under the real client and the address of the site', async (t) => {
  const { R, site, repository, here, stage } = await world(t);
  const boss = new Client(site.url, cluster.token, { localAddress: '127.0.0.7' });
  const { id } = expectSuccess(
    await boss.put(`${R}/raw/up`, LARGE, { 'x-site-client': '10.9.9.9', 'x-forwarded-for': '10.9.9.9' }),
  );
  const [{ address, actor }] = await cluster.sql`select address, actor from audit where artifact_id = ${id}`;
  t.same([address, actor], ['127.0.0.7', 'admin']);
  t.equal(outcome(await here.put(`${R}/raw/up`, LARGE)), '403 permission_missing');
  t.match(
    (await here.post('/api/v1/transfers', { action: 'download', repository, artifactId: id })).body.url,
    `${site.url}/api/`,
  );
  t.match((await here.as().get('/console/')).text, /<html/);
  t.same([await here.get('/metrics'), await here.post('/site/lookup', [])].map(outcome), [
    '404 route_not_found',
    '404 route_not_found',
  ]);

  await stage('1.0.0');
  const { start } = shell({ SLUICE_BASE_URL: site.url, SLUICE_TOKEN: here.token });
  const watcher = start(['install', repository, 'app', '--stage', 'prod', '--to', 'app', '--watch']);
  t.teardown(() => watcher.child.kill('SIGKILL'));
  const rollout = (version) =>
    shell({ SLUICE_BASE_URL: site.url, SLUICE_TOKEN: cluster.token }).run([
      'rollout',
      `${repository}:app@${version}`,
      'prod',
      '--wait',
    ]);
  t.equal((await rollout('1.0.0')).status, 0);
  await stage('2.0.0');
  t.equal((await rollout('2.0.0')).status, 0);
  const file = join(scratchDirectory(), 'parts');
  const sdk = new SluiceClient(site.url, () => cluster.token);
  await sdk.downloadFile(repository, await sdk.put(repository, 'parts', new Blob([LARGE, LARGE, LARGE])), file);
  t.equal(sha256(readFileSync(file)), sha256(Buffer.concat([LARGE, LARGE, LARGE])));
});

t.test("rights hold at a site, and a site's key opens little", async (t) => {
  const { R, site, here, large, agent, repository } = await world(t, (name) => ({ repositories: [name] }));
  const other = await releases(admin, ['1.0.0']);
  await here.get(large.url);
  const stranger = (await admin.principal([])).via(site.url);
  t.same(
    (await Promise.all([stranger, here.as(), here.as('wrong')].map((client) => client.get(large.url)))).map(outcome),
    ['404 repository_not_found', '401 credential_missing', '401 credential_invalid'],
  );
  const beyond = await other.agent.via(site.url).get(`${other.A('1.0.0')}/content`);
  t.same(
    [beyond.bytes, beyond.headers['cache-status']],
    [build('1.0.0'), 'Sluice; fwd=miss'],
    'another repository streams through',
  );

  const own = admin.as(site.key);
  t.same(
    [
      await own.head(large.url),
      await own.get(`${other.A('1.0.0')}/content`),
      await own.put(`${R}/raw/x`, 'x'),
      await own.get(`${R}/asset?path=large`),
      await own.post('/api/v1/transfers', { action: 'download', repository, artifactId: large.id }),
      await own.get('/metrics'),
    ].map(({ status }) => status),
    [200, 404, 403, 403, 403, 403],
  );
  t.notOk((await admin.all('/api/v1/principals')).some(({ name }) => name.startsWith('site:')));
  t.equal((await admin.patch(`/api/v1/principals/site:${site.name}`, { admin: true })).status, 404);

  const question = (credential) => ({ credential, repository, selector: { by: 'id', id: large.id } });
  const [none, good] = expectSuccess(await own.post('/site/lookup', [question(''), question(agent.token)]));
  const { proof } = good.value;
  const forged = proof.replace(agent.keyId, (await admin.principal([], { admin: true })).keyId);
  t.match(
    [none.failure.reason, expectSuccess(await own.post('/site/keys', [proof, forged]))],
    ['credential_missing', [{ grants: [{ repository }] }, null]],
  );
  const second = await addSite(t, cluster);
  t.same(
    expectSuccess(await admin.as(second.key).post('/site/keys', [proof])),
    [null],
    "one site's proof is no good to another",
  );
  t.same(
    [
      await admin.post('/site/lookup', []),
      await admin.get('/api/v1/me', { 'x-site-key': cluster.token }),
      await admin.as().get(large.url, { 'x-site-key': site.key }),
    ].map(outcome),
    ['503 site_refused', '503 site_refused', '401 credential_missing'],
  );
});

t.test('a quarantine and a revocation end running downloads, and so does that of the site', async (t) => {
  const { R, site, here, large, agent, repository } = await world(t);
  await here.get(large.url);
  const setStatus = (status) => admin.put(`${R}/artifacts/${large.id}/status`, { status });
  const cutBy = async (client, change) => {
    const running = await client.startDownload(large.url);
    const before = site.logs.length;
    await change();
    await eventually('the site has ended it', () => site.logs.slice(before).some(isCutShort));
    return [await isCut(running), outcome(await client.get(large.url))];
  };
  t.same(await cutBy(here, () => setStatus('quarantined')), [true, '403 quarantined']);
  t.equal(
    sha256((await admin.via(site.url).get(`${R}/artifacts/${large.id}/content`)).bytes),
    large.sha256,
    'it can be inspected',
  );
  await setStatus('approved');
  t.same(await cutBy(here, () => admin.delete(`/api/v1/keys/${agent.keyId}`)), [true, '401 credential_invalid']);

  const next = (await admin.principal([{ repository, actions: ['read'] }])).via(site.url);
  t.same(await cutBy(next, () => admin.delete(`${site.path}/key`)), [true, '503 site_refused']);
  t.same([(await site.show()).state, outcome(await next.get('/health/ready'))], ['revoked', '503 site_refused']);
  site.key = expectSuccess(await admin.post(`${site.path}/key`, {})).secret;
  await site.stop();
  await site.start();
  expectSuccess(await admin.post(`${site.path}/key`, {}));
  t.equal((await next.head(large.url)).headers['cache-status'], 'Sluice; hit', 'the old key works on after a rotation');
});

t.test('while the link is down, running downloads and tokens go on, and keys do not', async (t) => {
  const { R, site, link, here, large, tokenFor, settled } = await world(t, undefined, {
    variables: { SLUICE_OUTAGE_GRACE_MS: '8000' },
  });
  const [good, cancelled] = [await tokenFor(large), await tokenFor(large)];
  await admin.delete(`/api/v1/transfers/${cancelled.id}`);
  await here.get(large.url);
  await settled();
  const [running, lasting] = [await here.startDownload(large.url), await here.startDownload(large.url)];
  link.cut();
  const byToken = ({ token }) => here.as(token).get(`${R}/artifacts/${large.id}/content`);
  const answer = await byToken(good);
  t.same([sha256(answer.bytes), 'x-stale-seconds' in answer.headers], [large.sha256, true]);
  t.same(
    [await byToken(cancelled), await here.get(large.url), await here.get('/api/v1/me')].map(outcome),
    Array(3).fill('503 origin_unreachable'),
  );
  t.equal(sha256((await readAnswer(running)).bytes), large.sha256);
  await eventually('the grace is over', async () => (await here.get('/health/ready')).status === 503);
  await eventually('the site has ended it', () => site.logs.some(isCutShort));
  t.same([await isCut(lasting), outcome(await byToken(good))], [true, '503 origin_unreachable']);

  link.mend();
  await eventually('it has recovered', async () => (await here.head(large.url)).status === 200);
  await eventually(
    'the transfer is complete',
    async () => (await admin.get(`/api/v1/transfers/${good.id}`)).body.state === 'completed',
  );
});

t.test('within an offline window, a known key gets what it could have had when the link went', async (t) => {
  const made = await world(t, (name) => ({ prefetch: [`${name}:app@prod`], offlineSeconds: 3600 }));
  const { R, A, site, link, here, large, repository, stage, quarantine, settled } = made;
  const reader = async (more) => (await admin.principal([{ repository, actions: ['read'], ...more }])).via(site.url);
  const [narrow, unknown, narrowed] = [
    await reader({ pathPrefix: 'large' }),
    await reader(),
    await admin.principal([{ repository, actions: ['read'] }]),
  ];
  const revoked = await admin.principal([{ repository, actions: ['read'] }]);
  expectSuccess(await admin.patch('/api/v1/principals/anonymous', { grants: [{ repository, actions: ['read'] }] }));
  t.teardown(() => admin.patch('/api/v1/principals/anonymous', { grants: [] }));
  expectSuccess(await here.as().get(large.url));
  await admin.patch('/api/v1/principals/anonymous', { grants: [] });
  for (const client of [here, narrow, revoked.via(site.url), narrowed.via(site.url)])
    expectSuccess(await client.head(large.url));
  await admin.put(`${R}/raw/moved`, 'old');
  for (const path of [`${R}/raw/moved`, `${A('2.0.0')}/content`]) await here.get(path);
  await settled();
  await stage('1.0.0');
  await Promise.all([
    quarantine('2.0.0'),
    admin.put(`${R}/raw/moved`, 'new'),
    admin.delete(`/api/v1/keys/${revoked.keyId}`),
  ]);
  await admin.patch(`/api/v1/principals/${narrowed.name}`, { grants: [] });
  await settled();

  link.cut();
  await site.stop();
  await site.start();
  const staged = `${R}/packages/content?name=app&stage=prod`;
  const answer = await here.get(staged);
  t.same([answer.bytes, 'x-stale-seconds' in answer.headers], [build('1.0.0'), true]);
  t.equal(sha256((await narrow.get(large.url)).bytes), large.sha256);
  for (const [what, client, path] of [
    ['beyond its grants', narrow, staged],
    ['an unknown key', unknown, large.url],
    ['a revoked key', revoked.via(site.url), large.url],
    ['a lost right', narrowed.via(site.url), large.url],
    ['no credential', here.as(), large.url],
    ['a quarantined version', here, `${A('2.0.0')}/content`],
    ['a name that has moved on', here, `${R}/raw/moved`],
  ])
    t.equal(outcome(await client.get(path)), '503 origin_unreachable', what);
  const { run } = shell({ SLUICE_BASE_URL: site.url, SLUICE_TOKEN: here.token });
  t.match(await run(['install', repository, 'app', '--stage', 'prod', '--to', 'app']), {
    status: 0,
    stdout: /Installed app@1.0.0/,
    stderr: /may be out of date/,
  });
  t.equal((await run(['fetch', repository, 'app@1.0.0'])).status, 0);

  link.mend();
  await admin.patch(site.path, { offlineSeconds: 1 });
  await settled();
  link.cut();
  await eventually('the window has closed', async () => (await here.head(large.url)).status === 503);
});

t.test(
  'an offline window holds nothing that the site has seen refused, and a bare heartbeat does not renew it',
  async (t) => {
    const made = await world(t, (name) => ({ prefetch: [`${name}:app@prod`], offlineSeconds: 6 }));
    const { A, site, link, here, large, repository, stage, quarantine, settled } = made;
    const reader = () => admin.principal([{ repository, actions: ['read'] }]);
    const [refused, unheard] = [await reader(), await reader()];
    const [version, there] = [`${A('1.0.0')}/content`, (key) => key.via(site.url)];
    await stage('1.0.0');
    for (const client of [here, there(refused), there(unheard)]) await client.get(large.url);
    await here.get(version);
    await settled();
    link.passes = (url) => !['/site/keys', '/site/wanted'].includes(url);
    await Promise.all([
      quarantine('1.0.0'),
      ...[refused, unheard].map(({ keyId }) => admin.delete(`/api/v1/keys/${keyId}`)),
    ]);
    const ask = async () => [
      await here.head(version),
      await there(refused).head(large.url),
      await there(unheard).head(large.url),
    ];
    t.same([await here.get(version), await there(refused).get(large.url)].map(outcome), [
      '403 quarantined',
      '401 credential_invalid',
    ]);
    link.cut();
    t.same(
      (await ask()).map(({ status }) => status),
      [503, 503, 200],
    );
    await eventually('the window has closed', async () => (await here.head(large.url)).status === 503);
    link.mend();
    await settled();
    link.cut();
    t.same(
      (await ask()).map(({ status }) => status),
      [503, 503, 503],
    );
  },
);

t.test('a download outlasts the right of the site to its repository, and a token streams through', async (t) => {
  const { R, site, link, here, large, tokenFor, settled } = await world(t);
  const release = link.hold(2 * MiB);
  const running = await here.startDownload(large.url);
  expectSuccess(await admin.patch(site.path, { repositories: [(await releases(admin, [])).repository] }));
  await settled();
  link.cut();
  link.mend();
  release();
  t.equal(sha256((await readAnswer(running)).bytes), large.sha256);
  const { token } = await tokenFor(large);
  t.equal(sha256((await here.as(token).get(`${R}/artifacts/${large.id}/content`)).bytes), large.sha256);
});

t.test("a client in a site's network takes its bytes there with a token, and falls back", async (t) => {
  const { site, link, agent, large, repository } = await world(t);
  const front = await faultProxy(t, site.url, () => undefined, { applies: /./ });
  await cluster.limit(t, { maxDownloads: 1 });
  expectSuccess(await admin.patch(site.path, { url: front.url, networks: ['127.0.0.0/8'] }));
  const wider = expectSuccess(
    await admin.post('/api/v1/sites', { name: 'a-wider-one', url: 'http://127.0.0.1:1', networks: ['126.0.0.0/7'] }),
  );
  t.teardown(() => Promise.all([site.path, `/api/v1/sites/${wider.name}`].map((path) => admin.delete(path))));
  await admin.as(wider.secret).post('/site/check', []);
  await eventually('the gateway knows', async () => (await agent.head(large.url)).headers['x-site-url'] === front.url);
  t.equal((await agent.get(large.url)).status, 200, 'a plain client is not redirected');

  const { json, cwd } = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: agent.token });
  const get = async (name, env) => {
    await json(['get', `${repository}/large`, name], { env });
    return sha256(readFileSync(join(cwd, name))) === large.sha256;
  };
  t.ok(await get('a'));
  const holding = await agent.startDownload(large.url);
  t.ok(await get('b'), 'it needs no slot at the main site');
  holding.destroy();
  const sdk = new SluiceClient(cluster.url, () => agent.token);
  await sdk.downloadFile(repository, large, join(cwd, 'c'));
  const credentials = front.seen.flatMap(({ headers }) => headers.authorization ?? []);
  t.same(
    [credentials.length, credentials.every((header) => header.startsWith('Bearer eyJ')), link.contentBytes],
    [3, true, LARGE.length],
  );
  t.ok(
    (await get('d', { SLUICE_SITES: 'false' })) &&
      front.seen.filter(({ headers }) => headers.authorization).length === 3,
  );

  let stopping;
  const onProgress = () => (stopping ??= site.stop());
  await sdk.downloadFile(repository, large, join(cwd, 'e'), { onProgress, pace: () => stopping });
  t.ok(sha256(readFileSync(join(cwd, 'e'))) === large.sha256 && (await get('f')), 'it goes on at the main address');
});

t.test('the command manages sites', async (t) => {
  const { repository } = await releases(admin, []);
  const { run, json } = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: cluster.token });
  const created = await run([
    'site',
    'create',
    'berlin',
    '--bytes-per-second',
    '10MB',
    '--prefetch',
    `${repository}:*@prod`,
  ]);
  t.match(created.stdout, /^sluice_[\w-]{43}\n$/);
  t.has(await json(['site', 'show', 'berlin']), {
    state: 'silent',
    bytesPerSecond: '10000000',
    repositories: [repository],
  });
  t.match((await run(['site'])).stdout, /SITE +STATE +LAG +HIT RATE +SAVED[^]*berlin +silent/);
  const flags = [
    '--prefetch',
    'none',
    '--offline',
    '1d',
    '--url',
    'https://Berlin.example.com/',
    '--network',
    '10.1.0.0/16',
  ];
  t.has(await json(['site', 'set', 'berlin', ...flags]), {
    repositories: [repository],
    offlineSeconds: 86_400,
    url: 'https://berlin.example.com',
  });
  for (const [args, message] of [
    [['create', 'berlin'], /exists already/],
    [['create', 'paris', '--prefetch', 'releases@prod'], /must be REPO:\*@STAGE/],
    [['create', 'paris', '--prefetch', 'nosuch:*@prod'], /no repository nosuch/],
    [['create', 'paris', '--prefetch', 'releases:*@prod', '--repository', repository], /not among its repositories/],
    [['create', 'paris', '--network', '10.2.0.0/16'], /needs a URL/],
    [['create', 'paris', '--url', 'http://paris', '--network', '10.1.2.3/16'], /bound to the site berlin/],
    [['show', 'paris'], /no site "paris"/],
  ])
    t.match((await run(['site', ...args])).stderr, message);
  t.match((await admin.get('/metrics')).text, /sluice_site_up\{site="berlin"\} 0/);
  t.match((await run(['site', 'rotate', 'berlin'])).stdout, /^sluice_/);
  for (const verb of ['revoke', 'delete']) t.equal((await run(['site', verb, 'berlin', '--yes'])).status, 0);
});
