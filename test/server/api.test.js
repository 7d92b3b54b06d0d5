import { cp, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import fc from 'fast-check';
import t from 'tap';
import { publicHandlers } from '#control/api/handlers.js';
import { migrate, MIGRATIONS } from '#control/platform/migrate.js';
import { LocalFolder } from '#shared/node/store/local/folder.js';
import { readStamp, stampStore } from '#shared/node/store/stamp.js';
import { operations } from '#shared/api/operations.js';
import { eventOperations } from '#shared/api/transfers.js';
import { MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const json = { 'content-type': 'application/json' };

t.test('every declared operation is served and described', async (t) => {
  t.same(
    new Set(publicHandlers().map((handler) => handler.operation)),
    new Set(Object.values({ ...operations, ...eventOperations })),
  );
  const { body } = await admin.as(undefined).get('/api/v1/openapi.json');
  const described = Object.values(body.paths)
    .flatMap(Object.values)
    .map((operation) => operation.operationId);
  for (const id of [...Object.keys(operations), 'uploadRaw', 'downloadPackageHeaders'])
    t.ok(described.includes(id), id);
  const { schema } = body.paths['/api/v1/repositories'].post.requestBody.content['application/json'];
  t.same(schema.required, ['name']);
  t.match(JSON.stringify(schema.properties.quotaBytes), /"string".*"integer"/);
});

t.test('repositories are created, edited by version, and deleted when empty', async (t) => {
  const created = await admin.post('/api/v1/repositories', { name: 'tools', quotaBytes: 2 ** 40 });
  t.has(created, { status: 201, body: { name: 'tools', quotaBytes: String(2 ** 40), usedBytes: '0' } });
  t.equal(outcome(await admin.post('/api/v1/repositories', { name: 'tools' })), '409 name_taken');

  const R = '/api/v1/repositories/tools';
  const edits = await Promise.all(
    [1, 2, 3].map((n) => admin.patch(R, { quotaBytes: n }, { 'if-match': created.headers.etag })),
  );
  t.same(edits.map(({ status }) => status).sort(), [200, 412, 412]);
  t.equal((await admin.patch(R, { quotaBytes: null })).body.quotaBytes, null);

  await admin.put(`${R}/raw/a`, 'x');
  t.equal(outcome(await admin.delete(R)), '409 repository_not_empty');
  const empty = await admin.repository();
  t.equal((await admin.delete(empty.R)).status, 204);
  t.equal(outcome(await admin.get(empty.R)), '404 repository_not_found');
});

t.test('bad JSON is refused with its cause', async (t) => {
  const post = (body, headers) => admin.post('/api/v1/repositories', body, headers);
  t.match((await post({ name: 'Bad Name' })).body, {
    code: 'invalid_input',
    message: /"name" must have 1 to 63 lower-case letters/,
    requestId: /^[\w-]{36}$/,
  });
  t.match((await post({})).body.message, '"name" is required.');
  t.match((await post({ name: 'a', qouta: 1 })).body.message, 'qouta');
  for (const quotaBytes of [-1, 1.5, '1e3', '9007199254740993'])
    t.equal(outcome(await post({ name: 'a', quotaBytes })), '400 invalid_request');
  t.equal(outcome(await post('{"name":', json)), '400 invalid_json');
  t.equal(outcome(await post(`${'['.repeat(100_000)}${']'.repeat(100_000)}`, json)), '400 invalid_json');
  t.equal(
    outcome(await post('name=a', { 'content-type': 'application/x-www-form-urlencoded' })),
    '415 unsupported_media_type',
  );
  t.equal(outcome(await post(' '.repeat(MiB + 1), json)), '413 too_large');
  t.equal(outcome(await post(' '.repeat(MiB + 1), { ...json, 'transfer-encoding': 'chunked' })), '413 too_large');
  t.equal((await post('\ufeff{"name":"with-bom"}', json)).status, 201);
  for (const text of ['a\0b', 'a\ud800']) {
    t.equal(outcome(await admin.post('/api/v1/principals/admin/keys', { name: text })), '400 invalid_request');
    const grants = [{ repository: '*', actions: ['read'], pathPrefix: text }];
    t.equal(
      outcome(await admin.post('/api/v1/principals', { name: 'a', kind: 'user', grants })),
      '400 invalid_request',
    );
  }
  for (const query of ['limit=0', 'limit=1001', 'limit=1&limit=2'])
    t.equal((await admin.get(`/api/v1/repositories?${query}`)).status, 400);
  t.equal(outcome(await admin.get('/api/v1/repositories?after=nonsense')), '400 invalid_cursor');
  t.equal(outcome(await admin.get('/api/v1/principals/a%00')), '404 principal_not_found');
});

t.test('listings page through files and folders as a model of the tree does', async (t) => {
  const { R, name } = await admin.repository();
  const segment = fc.constantFrom('a', 'a%', 'a_', 'a.b', 'a0', 'B', 'é', '\uffff', '😀', '\u{10ffff}');
  const path = fc.array(segment, { minLength: 1, maxLength: 3 }).map((segments) => segments.join('/'));
  const paths = [...new Set(fc.sample(path, { seed: 1, numRuns: 120 }))].sort((a, b) =>
    Buffer.compare(Buffer.from(a), Buffer.from(b)),
  );
  await Promise.all(paths.map((path) => admin.put(`${R}/asset/content?${new URLSearchParams({ path })}`, 'x')));
  const roots = ['a', 'a/a0', 'a.b', '😀/B'];
  const confined = await admin.principal(
    roots.map((pathPrefix) => ({ repository: name, actions: ['list'], pathPrefix })),
  );

  const prefix = fc.oneof(
    fc.constant(''),
    segment,
    segment.map((text) => `${text}/`),
    path,
  );
  const listing = fc.record({
    prefix,
    delimiter: fc.constantFrom('', '/'),
    limit: fc.integer({ min: 1, max: 20 }),
    all: fc.boolean(),
  });
  for (const { prefix, delimiter, limit, all } of fc.sample(listing, { seed: 2, numRuns: 60 })) {
    const visible = paths.filter(
      (path) => path.startsWith(prefix) && (all || roots.some((root) => `${path}/`.startsWith(`${root}/`))),
    );
    const rolledUp = visible.map((path) =>
      path.slice(0, (delimiter && path.indexOf('/', prefix.length) + 1) || undefined),
    );
    const items = await (all ? admin : confined).all(
      `${R}/assets?${new URLSearchParams({ prefix, delimiter })}`,
      limit,
    );
    t.same(
      items.map((item) => item.path),
      [...new Set(rolledUp)],
      JSON.stringify({ prefix, delimiter, all }),
    );
  }
});

t.test("an asset's history lists its revisions, newest first", async (t) => {
  const { R } = await admin.repository();
  for (const text of ['a', 'bb', 'ccc']) await admin.put(`${R}/raw/file`, text);
  t.same(
    (await admin.all(`${R}/asset/history?path=file`, 2)).map(({ revision, size }) => `${revision}:${size}`),
    ['3:3', '2:2', '1:1'],
  );
  t.equal((await admin.get(`${R}/asset?path=file`)).body.revision, 3);
});

t.test('a gateway refuses the store of another installation', async (t) => {
  const foreign = scratchDirectory();
  await stampStore(new LocalFolder(foreign), crypto.randomUUID());
  await t.rejects(cluster.addGateway({ SLUICE_STORE: foreign }), /belongs to the installation/);

  const own = await readStamp(new LocalFolder(cluster.store));
  const readiness = async (status) =>
    eventually(`readiness is ${status}`, async () => (await admin.get('/health/ready')).status === status);
  await stampStore(new LocalFolder(cluster.store), crypto.randomUUID());
  await readiness(503);
  t.equal(outcome(await admin.put('/api/v1/repositories/releases/raw/lost', 'x')), '503 store_unavailable');
  await stampStore(new LocalFolder(cluster.store), own);
  await readiness(200);
});

t.test('migrations run once each, in order, also when two processes start at once', async (t) => {
  const directory = scratchDirectory();
  const url = pathToFileURL(`${directory}/`);
  await cp(MIGRATIONS, directory, { recursive: true });
  await writeFile(join(directory, '901-table.sql'), 'create table trial (n int); select pg_sleep(0.1);');
  await writeFile(join(directory, '902-row.sql'), 'insert into trial values (1);');
  await Promise.all([migrate(sql, url), migrate(sql, url)]);
  await writeFile(join(directory, '903-broken.sql'), 'insert into trial values (2); nonsense;');
  await t.rejects(migrate(sql, url), /syntax error/);
  t.same([...(await sql`select n from trial`)], [{ n: 1 }]);
});

t.test('unfinished JSON bodies are bounded together, and small calls still pass', async (t) => {
  const hogs = Array.from({ length: 24 }, () =>
    admin.as(undefined).open('POST', '/api/v1/repositories', { 'content-length': MiB }),
  );
  for (const req of hogs) req.write(Buffer.alloc(MiB - 1));
  t.equal((await Promise.any(hogs.map((req) => req.response))).statusCode, 503);
  t.equal((await admin.post('/api/v1/repositories', { name: 'small-call' })).status, 201);
  for (const req of hogs) req.destroy();
});

t.test('every sequence belongs to a table, since a backup knows no others', async (t) => {
  const loose = await cluster.sql`
    select relname from pg_class c where relkind = 'S' and not exists (select from pg_depend where objid = c.oid and deptype in ('a', 'i'))`;
  t.same(loose, []);
});
