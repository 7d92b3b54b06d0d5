import fc from 'fast-check';
import t from 'tap';
import { holds as holdsRight, permitted } from '#control/identity/index.js';
import { covers } from '#shared/api/grant-scope.js';
import { seedFiles } from '#test/bulk.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { holds } from '#test/property.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;

async function endsEarlyAndLosesNothing(t, path, count, keyOf = (item) => item.id ?? item.artifact.id) {
  const { items, next } = expectSuccess(await admin.get(`${path}${path.includes('?') ? '&' : '?'}limit=1000`));
  t.ok(items.length < count && next !== null, `${path} ends its page after ${items.length}`);
  const all = await admin.all(path, 1000);
  t.same([all.length, new Set(all.map(keyOf)).size], [count, count]);
}

t.test('a page of artifacts with long labels ends early, and the next goes on from there', async (t) => {
  const { R, name } = await admin.repository();
  const labels = Array.from({ length: 64 }, (_, index) => `${index}`.padEnd(128, '字'));
  await seedFiles(cluster, name, 'd/', { files: 100, labels });
  await seedFiles(cluster, name, 'h/', { revisions: 60, labels });
  const artifactIds = (await admin.all(`${R}/assets?prefix=d/`)).map(({ id }) => id);
  expectSuccess(await admin.post('/api/v1/collections', { name: 'large', artifactIds }));
  await endsEarlyAndLosesNothing(t, `${R}/assets?prefix=d/`, 100);
  await endsEarlyAndLosesNothing(t, `${R}/assets?prefix=d/&delimiter=/`, 100);
  await endsEarlyAndLosesNothing(t, `${R}/asset/history?path=h/00001`, 60);
  await endsEarlyAndLosesNothing(t, `${R}/inventory`, 102);
  await endsEarlyAndLosesNothing(t, `/api/v1/search?repository=${name}&q=d/0`, 100);
  await endsEarlyAndLosesNothing(t, '/api/v1/collections/large/artifacts', 100);
  expectSuccess(await admin.delete(`${R}/assets?prefix=d/`));
  await endsEarlyAndLosesNothing(t, `${R}/deleted`, 100);
});

t.test('so does a page of versions of large metadata', async (t) => {
  const { id } = expectSuccess(await admin.put('/api/v1/repositories/releases/raw/edited', 'x'));
  const P = `/api/v1/repositories/releases/artifacts/${id}/properties`;
  for (let edit = 0; edit < 24; edit++)
    expectSuccess(await admin.patch(P, { metadata: { edit, notes: 'n'.repeat(60_000) } }));
  await endsEarlyAndLosesNothing(t, `${P}/history`, 25, ({ version }) => version);
});

t.test('an enum compares values as JSON Schema does', async (t) => {
  const { R } = await admin.repository();
  const { id } = expectSuccess(await admin.put(`${R}/raw/file`, 'x'));
  const setEnum = (values) => admin.put(`${R}/schema`, { schema: { properties: { value: { enum: values } } } });
  t.equal(outcome(await setEnum([])), '400 schema_invalid');
  expectSuccess(await setEnum([1, 'true', null, [1, 2], { a: 1, b: [{ c: 2, d: 3 }] }]));
  const accepts = async (value) =>
    (await admin.patch(`${R}/artifacts/${id}/properties`, { metadata: { value } })).status === 200;
  for (const value of [1, 'true', null, [1, 2], { b: [{ d: 3, c: 2 }], a: 1 }]) t.ok(await accepts(value));
  for (const value of ['1', true, 'null', [2, 1], '[1,2]', { a: 1 }]) t.notOk(await accepts(value));
});

t.test('rights in SQL are the rights of the rule', (t) => {
  const key = fc
    .array(fc.constantFrom('a', 'A', 'a0', 'a-', 'ab', 'é', '\u{1F600}', '\uFFFD'), { minLength: 1, maxLength: 3 })
    .map((segments) => segments.join('/'));
  const repositoryId = fc.constantFrom(1, 11, 2);
  const grant = fc.record({
    repositoryId: fc.option(repositoryId),
    actions: fc.constantFrom(['list'], ['list'], ['read']),
    pathPrefix: fc.option(
      fc.oneof(
        key,
        key.map((key) => `${key}/`),
      ),
      { freq: 20 },
    ),
  });
  const object = fc.record({ repositoryId, kind: fc.constantFrom('asset', 'package'), key });
  return holds(
    t,
    [fc.array(grant, { maxLength: 10 }), fc.array(object, { minLength: 20, maxLength: 20 })],
    async (grants, objects) => {
      const holder = { name: 'holder', admin: false, grants };
      const rows = await sql`
        select ${permitted(sql, holder)} as is_permitted from (
          select "repositoryId" as repository_id, case kind when 'asset' then key end as path, key collate "C" as guard_key
          from json_to_recordset(${JSON.stringify(objects)}::text::json) as given ("repositoryId" int, kind text, key text)) a`;
      return objects.every((each, index) => {
        const here = grants.filter(({ repositoryId }) => (repositoryId ?? each.repositoryId) === each.repositoryId);
        const expected = here.some(({ actions, pathPrefix }) => actions.includes('list') && covers(pathPrefix, each));
        return (
          rows[index].is_permitted === expected && holdsRight(holder, each.repositoryId, 'list', each) === expected
        );
      });
    },
    150,
  );
});
