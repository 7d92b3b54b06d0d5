import t from 'tap';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome, uniqueName } from '#test/http.js';
import { startIssuer } from '#test/issuer.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;

const at = ({ repository, id }) => `/api/v1/repositories/${repository}/artifacts/${id}`;
const repositories = (count) => Promise.all(Array.from({ length: count }, () => admin.repository()));
const publish = async ({ R }, version, client = admin) =>
  expectSuccess(await client.put(`${R}/packages/content`, upack({ name: 'app', version })));
const promote = async (artifact, { name }, client = admin) =>
  expectSuccess(await client.post(`${at(artifact)}/promote`, { repository: name }));
const show = async (artifact, client = admin) => expectSuccess(await client.get(at(artifact)));
const quarantine = async (artifact, client = admin) =>
  expectSuccess(await client.put(`${at(artifact)}/status`, { status: 'quarantined', reason: 'a back door' }));

t.test('a quarantine reaches the copies where its caller may promote, and flags the others', async (t) => {
  const [nightly, releases, mirror, foreign, apart] = await repositories(5);
  const earlier = await publish(releases, '0.9.0');
  const original = await publish(nightly, '1.0.0');
  const copy = await promote(original, releases);
  const [deleted, theirs, unrelated] = [
    await promote(copy, mirror),
    await promote(copy, foreign),
    await publish(apart, '1.0.0'),
  ];
  for (const artifact of [earlier, copy, theirs]) await admin.put(`${at(artifact)}/stages/prod`);
  await admin.delete(at(deleted));
  const officer = await admin.principal(
    [nightly, releases, mirror, apart].map(({ name }) => ({ repository: name, actions: ['promote'] })),
  );

  const answer = await quarantine(original, officer);
  t.has(answer, {
    copies: { quarantined: 1, flagged: 1 },
    stages: [{ repository: releases.name, serves: { version: '0.9.0' } }],
  });
  t.notMatch(JSON.stringify(answer), foreign.name);
  t.equal(
    outcome(await admin.get(`${at(copy)}/content`.replace(/artifacts.*/, 'packages/content?name=app&version=1.0.0'))),
    '403 quarantined',
  );
  t.has(await show(copy), { status: 'quarantined', statusReason: 'a back door' });
  t.has(
    (await admin.post(`${at(deleted)}/undelete`)).body,
    { status: 'quarantined' },
    'a deleted copy comes back quarantined',
  );
  t.has(await show(unrelated), { status: null, flagged: undefined }, 'an upload of the same bytes is no copy');

  const owner = await admin.principal([{ repository: foreign.name, actions: ['list', 'read', 'promote'] }]);
  t.equal((await owner.get(`${foreign.R}/packages/content?name=app&stage=prod`)).status, 200);
  t.has(await show(theirs, owner), { status: null, flagged: true, flag: { by: officer.name, reason: 'a back door' } });
  t.has((await owner.all('/api/v1/events')).at(-1), { type: 'artifact.flagged', artifactId: theirs.id });
  t.has(await owner.all('/api/v1/search?flagged=true'), [{ id: theirs.id }]);
  t.has(await owner.all(`${foreign.R}/stages`), [{ serves: { flagged: true } }]);
  t.has(await promote(theirs, (await repositories(1))[0]), { flagged: true }, 'a flag goes along with a promotion');
  await owner.put(`${at(theirs)}/status`, { status: null });
  t.has(await show(theirs), { flagged: undefined, flag: undefined }, 'its owner can dismiss it');

  t.has(await quarantine(copy), { copies: { quarantined: 4, flagged: 0 } }, 'from any copy it reaches all');
});

t.test(
  'it also reaches bytes that a promotion found in its target, and any number of restored revisions',
  async (t) => {
    const [source, target] = await repositories(2);
    const [original, found] = [await publish(source, '1.0.0'), await publish(target, '1.0.0')];
    t.has(await promote(original, target), { id: found.id, outcome: 'unchanged' });
    await quarantine(original);
    t.equal((await show(found)).status, 'quarantined');

    const { R } = source;
    const first = expectSuccess(await admin.put(`${R}/raw/file`, 'bad'));
    await admin.put(`${R}/raw/file`, 'good');
    for (let count = 0; count < 90; count++)
      await admin.post(`${R}/asset/restore`, { path: 'file', revision: 1 + (count % 2) });
    t.has(await quarantine(first), { copies: { quarantined: 45, flagged: 0 } });
    t.equal((await admin.get(`${R}/raw/file`)).text, 'good');
    t.same(await cluster.verify(), []);
  },
);

t.test(
  'provenance outlasts the original, and keeps the verified claims, which can be searched and not edited',
  async (t) => {
    const [nightly, testing, releases] = await repositories(3);
    const [issuer, ci] = [
      await startIssuer(),
      await admin.principal([{ repository: nightly.name, actions: ['upload'] }]),
    ];
    const rules = [{ claims: { repository: 'acme/app' }, principal: ci.name }];
    expectSuccess(
      await admin.put(`/api/v1/admin/issuers/${uniqueName('ci')}`, { issuer: issuer.url, audience: 'sluice', rules }),
    );
    const claims = { sub: 'repo:acme/app', repository: 'acme/app', sha: '4f2a91c', workflow: 'build', run_id: 77 };
    const token = await issuer.sign({
      ...claims,
      user_email: 'someone@example.com',
      upn: 'someone@example.com',
      odd: 'a\0b',
    });
    const job = admin.as(expectSuccess(await admin.as().post('/api/v1/auth/exchange', { token })).token);
    const original = await publish(nightly, '1.0.0', job);
    const target = { kind: 'asset', path: 'by-token' };
    const transfer = expectSuccess(
      await job.post('/api/v1/transfers', { action: 'upload', repository: nightly.name, target, maxSize: 9 }),
    );
    const byToken = expectSuccess(await admin.as(transfer.token).put(`${nightly.R}/raw/by-token`, 'x'));
    t.equal((await show(byToken)).provenance.claims.sha, '4f2a91c', "an upload token carries its issuer's claims");
    t.equal(
      (await show(await publish(nightly, '2.0.0', ci))).provenance.claims,
      undefined,
      'a key of the same principal has none',
    );

    const promoter = await admin.principal([{ repository: '*', actions: ['promote'] }]);
    const middle = await promote(original, testing, promoter);
    const release = await promote(middle, releases);
    for (const artifact of [original, middle]) await admin.delete(at(artifact));
    await cluster.collect();
    await admin.patch(`${at(release)}/properties`, { metadata: { sha: 'forged' } });
    t.equal((await admin.patch(`${at(release)}/properties`, { claims: { sha: 'forged' } })).status, 400);

    const { provenance } = await show(release);
    t.strictSame(provenance.first, { repository: nightly.name, by: ci.name, time: original.createdAt });
    t.strictSame(provenance.claims, { ...claims, iss: issuer.url, run_id: '77', odd: 'ab' });
    t.same(
      provenance.promotions.map(({ repository, by }) => [repository, by]),
      [
        [testing.name, promoter.name],
        [releases.name, 'admin'],
      ],
    );
    const reader = await admin.principal([{ repository: releases.name, actions: ['list'] }]);
    t.has((await show(release, reader)).provenance, {
      first: { repository: null, by: ci.name },
      promotions: [{ repository: null }, { repository: releases.name }],
    });
    t.same(
      (await reader.all('/api/v1/search?claim=sha=4f2a91c&claim=run_id=77')).map(({ id }) => id),
      [release.id],
    );
    t.same(await reader.all('/api/v1/search?claim=sha=forged'), []);
  },
);

t.test('a promotion and a restore say what they did, and a restore brings back the properties', async (t) => {
  const [source, target] = await repositories(2);
  const file = expectSuccess(await admin.put(`${source.R}/raw/file?label=first`, 'one'));
  t.equal((await promote(file, target)).outcome, 'created');
  t.equal((await promote(file, target)).outcome, 'unchanged');
  await admin.put(`${target.R}/raw/file`, 'two');
  t.has(await promote(file, target), { outcome: 'replaced', revision: 3 });

  const restore = async (revision) => admin.post(`${target.R}/asset/restore`, { path: 'file', revision });
  t.has(await restore(1), { status: 200, body: { outcome: 'unchanged', revision: 3 } });
  const current = (await admin.get(`${target.R}/asset?path=file`)).body;
  await admin.patch(`${at(current)}/properties`, { labels: ['other'], metadata: { a: 1 } });
  t.has(await restore(1), { status: 200, body: { outcome: 'annotated', revision: 3, labels: ['first'] } });
  t.strictSame((await show(current)).metadata, {});
  t.has(await restore(2), { status: 201, body: { outcome: 'replaced', revision: 4 } });
});

t.test('a version that is deleted in quarantine comes back in quarantine, also after its collection', async (t) => {
  const { R } = await admin.repository();
  const publish = async () =>
    expectSuccess(await admin.put(`${R}/packages/content`, upack({ name: 'bad', version: '1.0.0' })));
  let { id } = await publish();
  await admin.put(`${R}/artifacts/${id}/status`, { status: 'quarantined', reason: 'malware' });
  for (const isCollected of [false, true]) {
    expectSuccess(await admin.delete(`${R}/artifacts/${id}`));
    if (isCollected) {
      await cluster.sql`update artifacts set deleted_at = deleted_at - interval '1 year' where name = 'bad'`;
      expectSuccess(await admin.post('/api/v1/admin/gc'));
      t.same(await cluster.sql`select id from artifacts where name = 'bad'`, []);
    }
    ({ id } = await publish());
    t.has((await admin.get(`${R}/artifacts/${id}`)).body, { status: 'quarantined', statusReason: 'malware' });
  }
});
