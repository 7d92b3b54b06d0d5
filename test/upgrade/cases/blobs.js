import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { MiB } from '#shared/limits.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { openSession } from '#test/sessions.js';
import { upack } from '#test/zip.js';

export default {
  async 'blobs that came in one PUT'({ api, expect }) {
    const { R } = await api.repository();
    for (const size of [0, 1, 4096, MiB / 4, MiB / 4 + 1, MiB, 5 * MiB + 3]) {
      const { bytes, artifact } = await api.publishRandom(`${R}/raw/whole/${size}`, size);
      expect.bytes(`${R}/raw/whole/${size}`, bytes);
      expect.bytes(`${R}/artifacts/${artifact.id}/content`, bytes);
    }
    expect.answers(R, `${R}/inventory`, `${R}/assets?delimiter=/`);
  },

  async 'blobs that came in parts'({ api, sluice, expect }) {
    const { name, R } = await api.repository();
    for (const size of [0, 100, 2 * MiB, 3 * MiB + 1]) {
      const bytes = randomBytes(size);
      const session = await (await openSession(api, R, bytes)).sendAll();
      expectSuccess(await session.complete());
      expect.bytes(session.raw, bytes);
    }
    // Parts of this size end in the middle of a block.
    const bytes = randomBytes(20 * MiB + 7);
    sluice.write('large', bytes);
    await sluice.json(['put', 'large', `${name}/large`, '--part-size', '2500KB']);
    expect.bytes(`${R}/raw/large`, bytes);
    expect.answers(R, `${R}/inventory`);
  },

  async 'a package that nobody reads is checked and gets both indexes, even with the scrub off'({ api, fileOf }) {
    const { R } = await api.repository();
    const bytes = upack({ name: 'unread', version: '1.0.0' }, { data: randomBytes(MiB) });
    const { id } = expectSuccess(await api.put(`${R}/packages/content`, bytes));
    expectSuccess(await api.patch('/api/v1/admin/limits', { scrubDays: null }));
    const file = fileOf(bytes);

    return async (t, { api }) => {
      const stateOfCheck = async () => (await api.get(`${R}/artifacts/${id}`)).body.contentCheck.state;
      await eventually('it is checked', async () => (await stateOfCheck()) !== 'pending');
      t.equal(await stateOfCheck(), 'passed');
      for (const index of ['blocks', 'entries'])
        await eventually(`it has its index of ${index}`, () => existsSync(`${file}.${index}`));
    };
  },

  async 'fair sharing is on, although the stored limits know nothing of it'({ api }) {
    const before = expectSuccess(await api.get('/api/v1/admin/limits'));
    return async (t, { api }) => {
      const after = expectSuccess(await api.get('/api/v1/admin/limits'));
      t.same([before.fairSharing, after.fairSharing], [undefined, true]);
    };
  },

  async 'a repository that had verifyOnRead'({ api, expect }) {
    const { R } = await api.repository({ verifyOnRead: true });
    expect.bytes(`${R}/raw/file`, (await api.publishRandom(`${R}/raw/file`, 2 * MiB)).bytes);
  },

  async 'an open session takes its other parts'({ api }) {
    const { R } = await api.repository();
    const bytes = randomBytes(3 * MiB + 5);
    const session = await openSession(api, R, bytes, { labels: ['begun-earlier'] });
    for (const index of [0, 2]) expectSuccess(await session.send(index));

    return async (t, { api }) => {
      t.same(
        (await api.all(`${session.U}/parts`)).map(({ index }) => index),
        [0, 2],
      );
      for (const index of [1, 3]) expectSuccess(await session.send(index));
      t.has(expectSuccess(await session.complete()), { sha256: session.whole.sha256, labels: ['begun-earlier'] });
      t.ok((await api.get(session.raw)).bytes.equals(bytes));
    };
  },

  async 'the same bytes again make no revision, and a saved result is given again'({ api }) {
    const { R } = await api.repository();
    const { bytes, artifact } = await api.publishRandom(`${R}/raw/file`, MiB);
    const create = (api) => api.post('/api/v1/repositories', { name: 'once' }, { 'idempotency-key': 'once' });
    const first = await create(api);

    return async (t, { api }) => {
      t.has(await api.put(`${R}/raw/file`, bytes), { status: 200, body: { id: artifact.id } });
      t.equal(outcome(await create(api)), outcome(first));
    };
  },
};
