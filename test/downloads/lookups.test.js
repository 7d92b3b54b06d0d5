import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import t from 'tap';
import { resolveVersion } from '#control/catalog/packages.js';
import { connect } from '#control/platform/connect.js';
import { lookupHandler } from '#control/transfers/lookup.js';
import { Batcher } from '#gateway/cluster/batcher.js';
import { Locator } from '#gateway/downloads/locator.js';
import { parseRange } from '#shared/packages/range.js';
import { isPrerelease, versionKey } from '#shared/packages/version.js';
import { startCluster } from '#test/cluster.js';
import { outcome, uniqueName } from '#test/http.js';
import { holds } from '#test/property.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const { R, name: repository } = await admin.repository();
const sql = connect(
  { url: cluster.env.SLUICE_DATABASE_URL },
  { purpose: 'test', max: 1, settings: { plan_cache_mode: 'force_generic_plan' } },
);
t.teardown(() => sql.end());
const { artifact: file } = await admin.publishRandom(`${R}/raw/file`, 4);
const [{ repositoryId, blobId }] = await sql`select repository_id, blob_id from artifacts where id = ${file.id}`;

/** Makes a package of these versions, and stages the `staged` ones in their order. */
async function packageOf(history) {
  const name = uniqueName('app');
  const rows = history.map((each) => ({
    ...each,
    id: randomUUID(),
    key: versionKey(each.version),
    pre: isPrerelease(each.version),
  }));
  await sql`
    with p as (insert into packages (repository_id, key, package_group, name) values (${repositoryId}, ${name}, '', ${name}) returning id),
    v as (select * from json_to_recordset(${JSON.stringify(rows)}::text::json)
      as v (id uuid, version text, key text, pre boolean, status text, deleted boolean, staged boolean)),
    made as (
      insert into artifacts (id, repository_id, blob_id, published_by, package_id, package_group, name, version, version_key, prerelease, manifest, status, deleted_at)
      select v.id, ${repositoryId}, ${blobId}, 'admin', p.id, '', ${name}, version, key, pre, '{}', status, case when deleted then now() end from v, p)
    insert into stages (artifact_id, stage, package_id) select v.id, 'prod', p.id from v, p where staged`;
  return { group: '', name };
}

const many = (count, make) => Array.from({ length: count }, (_, n) => make(n));

async function rowsRead(selector) {
  const count = async (tx) =>
    (
      await tx`select sum(idx_tup_fetch + seq_tup_read)::int as rows from pg_stat_xact_user_tables where relname in ('artifacts', 'stages')`
    )[0].rows;
  return sql.begin(async (tx) => {
    const before = await count(tx);
    const { version } = await resolveVersion(tx, repositoryId, selector);
    return { version, rows: (await count(tx)) - before };
  });
}

t.test('a choice reads few rows, whatever lies above it and whatever the statistics say', async (t) => {
  const name = await packageOf([
    { version: '1.0.0', staged: true },
    ...many(1000, (n) => ({ version: `1.1.0-ci.${n}` })),
    ...many(1000, (n) => ({ version: `1.2.${n}`, status: 'deprecated' })),
    ...many(1000, (n) => ({ version: `2.0.0-rc.${n}`, staged: true })),
  ]);
  for (const statistics of ['none', 'fresh']) {
    if (statistics === 'fresh') await sql`analyze`;
    for (const selector of [
      {},
      { range: '^1.0.0' },
      { range: '1.0 || 3' },
      { stage: 'prod', range: '~1.0' },
      { stage: 'prod', version: '1.0.0' },
    ]) {
      const { version, rows } = await rowsRead({ ...name, ...selector });
      t.equal(version, '1.0.0');
      t.ok(rows > 0 && rows < 150, `${JSON.stringify(selector)} reads ${rows} rows with statistics: ${statistics}`);
    }
  }
});

t.test('the database chooses what a look at every version would', async (t) => {
  const version = fc
    .tuple(fc.nat(2), fc.nat(3), fc.constantFrom('', '', '-a', '-b'), fc.constantFrom('', '+1'))
    .map(([major, minor, ...rest]) => `${major}.${minor}.0${rest.join('')}`);
  const entry = fc.record({
    version,
    status: fc.constantFrom(null, 'approved', 'deprecated', 'quarantined'),
    deleted: fc.constantFrom(false, false, true),
    staged: fc.constantFrom(true, true, false),
  });
  const range = fc.oneof(
    fc.constant(undefined),
    fc
      .array(
        fc.tuple(fc.constantFrom('', '^', '~', '<', '>='), version).map((each) => each.join('')),
        { minLength: 1, maxLength: 3 },
      )
      .map((each) => each.join(' || ')),
  );
  const selector = fc.record({ range, prerelease: fc.boolean(), stage: fc.constantFrom(undefined, 'prod') });
  const histories = fc.uniqueArray(entry, { selector: (each) => each.version, maxLength: 70, size: 'max' });
  await holds(
    t,
    [histories, fc.array(selector, { minLength: 10 })],
    async (history, selectors) => {
      const name = await packageOf(history);
      for (const { range, prerelease, stage } of selectors) {
        const order = stage
          ? history.filter(({ staged }) => staged)
          : history.toSorted((a, b) => (versionKey(a.version) < versionKey(b.version) ? -1 : 1));
        const expected = order.findLast(
          (each) =>
            !each.deleted &&
            (each.status ?? 'approved') === 'approved' &&
            parseRange(range ?? '*').matches(each.version, prerelease || stage !== undefined),
        );
        const chosen = await resolveVersion(sql, repositoryId, { ...name, range, prerelease, stage });
        if (chosen?.version !== expected?.version) return false;
      }
      return true;
    },
    40,
  );
});

t.test("a batch defers slow lookups and one principal's excess, and each still gets its answer", async (t) => {
  const name = await packageOf(many(50, (n) => ({ version: `${n}.0.0`, staged: true })));
  const [busy, other] = await Promise.all(many(2, () => admin.principal([{ repository, actions: ['read'] }])));
  const ask = ({ token }, selector) => ({
    credential: token,
    repository,
    selector: { by: 'package', ...name, ...selector },
  });
  const database = { lookups: sql, throughFailover: (work) => work(database) };
  const outcomes = async (batch) =>
    (await lookupHandler.handle(batch, database)).map(({ value }) => value.artifact?.version ?? 'deferred');

  t.same(await outcomes([ask(busy, { stage: 'prod', range: '1' }), ask(other, { stage: 'prod' })]), [
    'deferred',
    '49.0.0',
  ]);
  const answers = await outcomes([...many(50, (n) => ask(busy, { range: `${n}` })), ask(other, { range: '49' })]);
  t.same([answers.filter((each) => each === 'deferred').length, answers.at(-1)], [42, '49.0.0']);
  t.same(
    new Set(await outcomes(many(50, () => ask(busy, { range: '7' })))),
    new Set(['7.0.0']),
    'the same question counts once',
  );

  const heads = many(52, (n) => busy.head(`${R}/packages/content?name=${name.name}&stage=prod&range=${n}`));
  t.same(
    (await Promise.all(heads)).map(({ status }) => status),
    [...many(50, () => 200), 404, 404],
  );
  await admin.delete(`/api/v1/keys/${busy.keyId}`);
  t.equal(
    outcome(await busy.get(`${R}/packages/content?name=${name.name}&stage=prod&range=1`)),
    '401 credential_invalid',
  );
});

t.test("a gateway never has one principal wait for another's slow lookup", async (t) => {
  const lookups = { ask: async ({ credential }) => ({ deferredFor: Number(credential) }) };
  let answerFirst;
  const post = (_call, body) =>
    JSON.parse(body).principalId === 1
      ? new Promise((resolve) => (answerFirst = resolve))
      : Promise.resolve([{ value: 'second' }]);
  const locator = new Locator(lookups, { post });
  const first = locator.locate({ credential: '1' }, '1');
  t.equal(await locator.locate({ credential: '2' }, '2'), 'second');
  answerFirst([{ value: 'first' }]);
  t.equal(await first, 'first');
});

t.test("fresh tokens take their principal's turn, and other unseen credentials share one", async (t) => {
  const busy = await admin.principal([{ repository, actions: ['read'] }]);
  const mint = async () =>
    (await busy.post('/api/v1/transfers', { action: 'download', repository, path: 'file' })).body.token;
  const tokens = [await mint(), await mint()];
  const keys = [await admin.principal([{ repository, actions: ['read'] }]), admin];
  const { url } = await cluster.addGateway();

  const owners = new Map();
  const { ask } = Batcher.prototype;
  t.intercept(Batcher.prototype, 'ask', {
    value(question, key, owner = this.rules.ownerOf?.(question)) {
      owners.set(question.credential, owner);
      return ask.call(this, question, key, owner);
    },
  });
  const ownerOf = async (client) => {
    owners.clear();
    t.equal((await client.via(url).get(`${R}/raw/file`)).status, 200);
    return [...owners.values()][0];
  };
  const ofTokens = [await ownerOf(admin.as(tokens[0])), await ownerOf(admin.as(tokens[1]))];
  const unseen = [await ownerOf(busy), await ownerOf(keys[0]), await ownerOf(keys[1])];
  const known = [await ownerOf(busy), await ownerOf(keys[0]), await ownerOf(keys[1])];
  t.same(ofTokens, [known[0], known[0]]);
  t.equal(new Set(unseen).size, 1);
  t.equal(new Set([...unseen, ...known]).size, 4);
});
