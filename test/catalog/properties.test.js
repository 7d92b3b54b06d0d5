import t from 'tap';
import { startCluster } from '#test/cluster.js';
import { outcome, uniqueName } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { openSession } from '#test/sessions.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const { R, name: repository } = await admin.repository();

const put = (place, query = {}, path = uniqueName('file')) =>
  admin.put(`${place}/raw/${path}?${new URLSearchParams(query)}`, 'x');
const propertiesOf = ({ body }) => `/api/v1/repositories/${body.repository}/artifacts/${body.id}/properties`;

t.test('labels and metadata are set at upload, edited, and keep their history', async (t) => {
  const published = await put(R, [
    ['label', 'ci'],
    ['label', 'сборка'],
    ['label', 'ci'],
    ['metadata', '{"commit":"abc"}'],
  ]);
  const P = propertiesOf(published);
  t.has(await admin.get(P), {
    body: { labels: ['ci', 'сборка'], metadata: { commit: 'abc' } },
    headers: { etag: '"1"' },
  });
  t.equal((await admin.all(`${P}/history`)).length, 1);

  const editor = await admin.principal([{ repository, actions: ['annotate'] }]);
  t.same((await editor.patch(P, { labels: ['tested'] })).body, {
    labels: ['tested'],
    metadata: { commit: 'abc' },
    version: 2,
  });
  await editor.patch(P, { metadata: { ticket: [1, 2] } });
  t.same(
    (await admin.all(`${P}/history`, 2)).map(({ version, actor, labels, metadata }) => [
      version,
      actor,
      labels[0],
      Object.keys(metadata)[0],
    ]),
    [
      [3, editor.name, 'tested', 'ticket'],
      [2, editor.name, 'tested', 'commit'],
      [1, 'admin', 'ci', 'commit'],
    ],
  );
  t.equal((await admin.get(`${R}/raw/${published.body.path}`)).text, 'x');

  const session = await openSession(admin, R, Buffer.from('y'), { labels: ['parts'], metadata: { a: 1 } });
  t.has((await admin.get(propertiesOf(await (await session.sendAll()).complete()))).body, {
    labels: ['parts'],
    metadata: { a: 1 },
  });
});

t.test('of concurrent editors one wins, and the others get 412', async (t) => {
  const P = propertiesOf(await put(R));
  const edits = await Promise.all(
    ['a', 'b', 'c', 'd'].map((label) => admin.patch(P, { labels: [label] }, { 'if-match': '"1"' })),
  );
  t.same(edits.map(({ status }) => status).sort(), [200, 412, 412, 412]);
  t.same((await admin.get(P)).body, edits.find(({ status }) => status === 200).body);
});

t.test('properties past a limit are refused by field, and change nothing', async (t) => {
  const P = propertiesOf(await put(R));
  const many = Array.from({ length: 65 }, (_, n) => `k${n}`);
  const cases = [
    [{ labels: many }, /labels/],
    [{ labels: ['ok', 'a\nb'] }, /labels\[1\]/],
    [{ labels: [' '] }, /labels\[0\]/],
    [{ metadata: Object.fromEntries(many.map((key) => [key, 1])) }, /"metadata" has more than 64 keys/],
    [{ metadata: { big: 'x'.repeat(70_000) } }, /"metadata" is larger/],
    [{ metadata: { a: { b: 'x\0' } } }, /"metadata\.a\.b" must not hold NUL/],
    [{ metadata: { '\ud800': 1 } }, /"metadata" must not hold/],
    [{ metadata: { id: 2 ** 60 } }, /"metadata\.id" is too large/],
    [{ metadata: { deep: [[[[[[[[1]]]]]]]] } }, /metadata\.deep.*deeper than 8/],
    [{ metadata: JSON.parse('{"__proto__":1}') }, /__proto__/],
    [{ metadata: [1] }, /metadata/],
  ];
  for (const [body, message] of cases)
    t.match(await admin.patch(P, { labels: ['new'], ...body }), { status: 400, body: { message } });
  t.equal((await admin.get(P)).body.version, 1);
  t.equal((await put(R, { metadata: '{"a":' })).status, 400);
});

t.test('labels change in bulk, all or none', async (t) => {
  const files = await Promise.all([
    put(R, { label: 'old' }, 'mine/a'),
    put(R, { label: 'new' }, 'mine/b'),
    put(R, {}, 'theirs/c'),
  ]);
  const artifactIds = files.map(({ body }) => body.id);
  const labels = () => Promise.all(files.map(async (file) => (await admin.get(propertiesOf(file))).body.labels.join()));
  const confined = await admin.principal([{ repository, actions: ['annotate'], pathPrefix: 'mine' }]);
  t.equal(outcome(await confined.post(`${R}/labels`, { artifactIds, add: ['new'] })), '404 artifact_not_found');
  t.same(await labels(), ['old', 'new', '']);
  t.same((await admin.post(`${R}/labels`, { artifactIds, add: ['new'], remove: ['old'] })).body, { changed: 2 });
  t.same(await labels(), ['new', 'new', 'new']);
});

t.test('a schema holds at upload, at an edit and at promotion, and names the field', async (t) => {
  const strict = await admin.repository();
  const before = await put(strict.R);
  const schema = {
    $schema: 'http://json-schema.org/draft-07/schema#',
    type: 'object',
    required: ['commit'],
    properties: {
      commit: { type: 'string' },
      env: { enum: ['dev', 'prod'] },
      build: { properties: { n: { type: 'integer' } } },
    },
    additionalProperties: false,
  };
  t.equal((await admin.put(`${strict.R}/schema`, { schema })).status, 200);
  t.match((await put(strict.R)).body, { reason: 'metadata_invalid', message: 'metadata.commit: is required' });
  t.equal(
    outcome(await admin.post(`${strict.R}/uploads`, { target: { kind: 'asset', path: 'a' } })),
    '400 metadata_invalid',
  );
  const P = propertiesOf(await put(strict.R, { metadata: '{"commit":"abc"}' }));
  const refusal = async (more) => (await admin.patch(P, { metadata: { commit: 'abc', ...more } })).body.message;
  t.match(await refusal({ env: 'qa' }), 'metadata.env: must be one of ["dev","prod"]');
  t.match(await refusal({ build: { n: 1.5 } }), 'metadata.build.n: must be integer');
  t.match(await refusal({ typo: 1 }), 'metadata.typo: is not in the schema');
  t.equal((await admin.patch(propertiesOf(before), { labels: ['still editable'] })).status, 200);
  t.equal(
    outcome(await admin.post(`${R}/artifacts/${(await put(R)).body.id}/promote`, { repository: strict.name })),
    '400 metadata_invalid',
  );

  await admin.delete(`${strict.R}/schema`);
  t.equal((await put(strict.R)).status, 201);
  await eventually('the store is tidy', () => cluster.isTidy());
});

t.test("a schema that could run a user's regular expression, or cost too much, is refused", async (t) => {
  const nested = Array.from({ length: 9 }).reduce((inner) => ({ items: inner }), {});
  const cases = [
    [{ properties: { a: { pattern: '(a+)+$' } } }, 'schema/properties/a/pattern'],
    [{ anyOf: [{ patternProperties: { '.*': {} } }] }, 'patternProperties'],
    [{ propertyNames: { format: 'regex' } }, 'format'],
    [{ items: [{ pattern: 'a' }] }, 'not a supported keyword'],
    [{ $ref: '#' }, '$ref'],
    [nested, 'deeper than 8'],
    [{ allOf: Array(300).fill({}) }, 'more than 256'],
    [{ type: 'String' }, '"schema.type" must be one of ["array","boolean",'],
    [{ title: 'a\0' }, 'NUL'],
    [{ properties: { '\ud800': {} } }, 'lone surrogate'],
    [{ items: { properties: { ...Array(300).fill(false) } } }, 'more than 256 parts'],
    [{ items: { dependentRequired: { ...Array(300).fill(['a']) } } }, 'more than 256 parts'],
  ];
  for (const [schema, message] of cases)
    t.match((await admin.put(`${R}/schema`, { schema })).body, { reason: 'schema_invalid', message });
  t.equal(
    (await admin.put(`${R}/schema`, { schema: { properties: { pattern: { type: 'string' } } } })).status,
    200,
    'a field may have that name',
  );
});
