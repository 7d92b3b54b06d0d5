import { randomBytes, randomUUID } from 'node:crypto';
import { getEventListeners } from 'node:events';
import fs from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import t from 'tap';
import * as portable from '#sdk/index.js';
import * as node from '#sdk/node/index.js';
import { GiB, MiB } from '#shared/limits.js';
import {
  alteredJson,
  answer,
  faultProxy,
  indexOf,
  loseAnswer,
  PARTS,
  partsSeen,
  refusal,
  swallow,
  tampered,
} from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { sha256, uniqueName } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin, sql, token } = cluster;
const repository = 'releases';
const R = `/api/v1/repositories/${repository}`;
const bytes = randomBytes(3 * MiB + 123);
const large = randomBytes(8 * MiB + 1);
const blob = new Blob([bytes]);
const partOf = (index) => bytes.subarray(index * MiB, (index + 1) * MiB);
const busy = refusal(503, 'busy', 'overloaded', { 'retry-after': '0' });
const POLLS = { applies: /waitSeconds/ };

const revisionsOf = (path) => admin.all(`${R}/asset/history?path=${path}`);
const unfinished = () => admin.all(`${R}/uploads`);
const holds = async ({ id }, content) => (await admin.get(`${R}/artifacts/${id}/content`)).bytes.equals(content);

function changedAt(offset) {
  const copy = Buffer.from(bytes);
  copy[offset] ^= 1;
  return copy;
}

function fileWith(content) {
  const file = join(scratchDirectory(), 'file');
  fs.writeFileSync(file, content);
  return file;
}

/** A session for `bytes` in parts of 1 MiB, which has accepted the parts `sent`. */
async function session(sent = [], descriptor = {}) {
  const target = { kind: 'asset', path: uniqueName('file') };
  const { body } = await admin.post(`${R}/uploads`, { target, size: bytes.length, partSize: MiB, ...descriptor });
  for (const index of sent) {
    await admin.put(`${R}/uploads/${body.id}/parts/${index}`, partOf(index), {
      'x-checksum-sha256': sha256(partOf(index)),
    });
  }
  return { id: body.id, path: target.path };
}

async function losePart(id, index) {
  const [{ key }] = await sql`select key from upload_parts where upload_id = ${id} and index = ${index}`;
  await cluster.objects.remove([key]);
}

t.afterEach(async () => {
  for (const { id } of await unfinished()) await admin.delete(`${R}/uploads/${id}`);
});

for (const [platform, { SluiceClient }] of Object.entries({ portable, node })) {
  const client = new SluiceClient(cluster.url, () => token);

  async function behind(t, faults, options = {}, where = PARTS) {
    const proxy = await faultProxy(t, cluster.url, faults, where);
    const proxied = new SluiceClient(proxy.url, () => token, { baseDelayMs: 1, ...options });
    return { ...proxy, proxied, resume: (id, file = blob, more = {}) => proxied.resume(repository, id, file, more) };
  }

  t.test(`${platform}: losing the replies to create, a part and complete yields exactly one artifact`, async (t) => {
    const lost = new Set();
    const loseFirstOfEachKind = ({ method, url }) => {
      const kind = `${method} ${url.replace(/[\da-f-]{36}|\d+$/g, '')}`;
      return !lost.has(kind) && lost.add(kind) && loseAnswer;
    };
    const { proxied, resume } = await behind(t, loseFirstOfEachKind, {}, { applies: /./ });
    const path = uniqueName('file');
    const { signal } = new AbortController();
    const descriptor = { target: { kind: 'asset', path }, size: bytes.length, sha256: sha256(bytes), partSize: MiB };
    const { id } = await proxied.create(repository, randomUUID(), descriptor, signal);
    const artifact = await resume(id, blob, { signal });

    t.equal(lost.size, 6, [...lost].join(', ').replaceAll(R, ''));
    t.has(artifact, { path, revision: 1, created: true });
    t.equal((await revisionsOf(path)).length, 1);
    t.ok(await holds(artifact, bytes));
    t.same(await unfinished(), []);
    t.same(getEventListeners(signal, 'abort'), []);
    await eventually('no stray byte is left', () => cluster.isTidy());
  });

  t.test(`${platform}: resume sends only what is missing, and counts each confirmed byte once`, async (t) => {
    const { id } = await session([0, 2]);
    const proxy = await behind(t, [loseAnswer]);
    const steps = [];
    const artifact = await proxy.resume(id, blob, { concurrency: 1, onProgress: (step) => steps.push(step) });
    t.same(partsSeen(proxy), [1, 1, 3]);
    const confirmed = steps.filter(({ phase }) => phase === 'sending').map(({ doneBytes }) => doneBytes);
    t.same([...new Set(confirmed)], [2 * MiB, 3 * MiB, bytes.length]);
    t.same([...new Set(steps.map(({ phase }) => phase))], ['hashing', 'sending', 'verifying']);
    t.ok(await holds(artifact, bytes));

    t.same(await proxy.resume(id), artifact);
    await t.rejects(proxy.resume(id, new Blob([changedAt(MiB)])), { code: 'file_changed' }, 'also when published');
    t.equal(proxy.seen.length, 3);
  });

  t.test(`${platform}: another file adds no part, and the right one still finishes`, async (t) => {
    const proxy = await behind(t, []);
    const refused = (id, content, code) =>
      t.rejects(proxy.resume(id, new Blob(content)), { name: 'SluiceClientError', code });
    const begun = await session([2]);
    await refused(begun.id, [changedAt(2 * MiB)], 'file_changed');
    await refused(begun.id, [bytes, 'x'], 'size_mismatch');
    await refused((await session([], { sha256: sha256(bytes) })).id, [changedAt(3 * MiB)], 'file_changed');
    await refused((await session([3], { size: undefined })).id, [partOf(0)], 'size_mismatch');
    t.same(partsSeen(proxy), []);
    t.ok(await holds(await proxy.resume(begun.id), bytes));
  });

  t.test(`${platform}: a file that changes under its Blob is not published`, async (t) => {
    const [{ id, path }, file] = [await session(), fileWith(bytes)];
    const onProgress = ({ doneBytes }) => doneBytes === MiB && fs.appendFileSync(file, 'x');
    const options = { concurrency: 1, onProgress };
    await t.rejects(client.resume(repository, id, await fs.openAsBlob(file), options), { code: 'file_changed' });
    t.equal((await admin.get(`${R}/raw/${path}`)).status, 404);
  });

  t.test(
    `${platform}: a part that is spoilt on its way ends in the named error, and the session goes on`,
    async (t) => {
      const { id } = await session([0]);
      const spoilt = [
        [{ reason: 'sha256_mismatch' }, tampered(({ body }) => (body[9] ^= 1))],
        [{ reason: 'size_mismatch' }, tampered((sent) => (sent.body = sent.body.subarray(1)))],
        [{ reason: 'part_mismatch' }, tampered((sent) => (sent.url = sent.url.replace(/\d+$/, '0')))],
        [{ reason: 'part_out_of_range' }, tampered((sent) => (sent.url = sent.url.replace(/\d+$/, '4')))],
        [{ code: 'unexpected_response' }, answer(200, {}, 'Please sign in')],
      ];
      const proxy = await behind(
        t,
        spoilt.map(([, fault]) => fault),
      );
      for (const [error] of spoilt) await t.rejects(proxy.resume(id, blob, { concurrency: 1 }), error);
      t.equal(proxy.seen.length, spoilt.length, 'none is retried');
      t.ok(await holds(await proxy.resume(id), bytes));
    },
  );

  t.test(`${platform}: parts share one budget, and a failure stops the others`, async (t) => {
    const { id } = await session();
    const once = new Set();
    const failOnce = ({ url }) => !once.has(url) && once.add(url) && answer(502, {}, '');
    await t.rejects((await behind(t, failOnce, { maxRetries: 3 })).resume(id, blob, { concurrency: 1 }), {
      status: 502,
    });
    t.equal((await client.parts(repository, id)).length, 3);

    const stuck = await behind(t, [swallow, swallow, refusal(403, 'forbidden', 'permission_missing')]);
    await t.rejects(stuck.resume((await session()).id), { status: 403 });
    await eventually('their connections close', () => stuck.seen.slice(0, 2).every(({ socket }) => socket.destroyed));
  });

  t.test(`${platform}: a queued session knocks with one part, and waits at no cost in retries`, async (t) => {
    const { id } = await session();
    const parts = await faultProxy(t, cluster.url, Array(6).fill(busy), PARTS);
    const queued = alteredJson((upload) => (upload.state = 'queued'));
    const { url } = await faultProxy(t, parts.url, [queued], { applies: new RegExp(`${id}$`) });
    await new SluiceClient(url, () => token, { maxRetries: 0, baseDelayMs: 1 }).resume(repository, id, blob);
    t.same(partsSeen(parts), [0, 0, 0, 0, 0, 0, 0, 1, 2, 3]);
  });

  t.test(`${platform}: a token that expires between two parts ends it, and a new one continues`, async (t) => {
    const { id } = await session();
    const expired = refusal(401, 'unauthorized', 'token_expired');
    const proxy = await faultProxy(
      t,
      cluster.url,
      ({ headers }) => headers.authorization === 'Bearer old' && expired,
      PARTS,
    );
    let current = token;
    const renewing = new SluiceClient(proxy.url, () => current);
    const onProgress = ({ doneBytes }) => doneBytes === MiB && (current = 'old');
    await t.rejects(renewing.resume(repository, id, blob, { concurrency: 1, onProgress }), { reason: 'token_expired' });
    t.same(partsSeen(proxy), [0, 1]);
    current = token;
    t.ok(await holds(await renewing.resume(repository, id, blob), bytes));
    t.same(partsSeen(proxy), [0, 1, 1, 2, 3]);
  });

  t.test(`${platform}: an abort keeps the session, and only cancel ends it`, async (t) => {
    const { id } = await session([0]);
    const controller = new AbortController();
    const { resume } = await behind(t, () => (controller.abort(new Error('enough')), swallow));
    await t.rejects(resume(id, blob, { signal: controller.signal }), { message: 'enough' });
    t.has(await client.status(repository, id), { state: 'uploading' });
    t.same(await client.parts(repository, id), [{ index: 0, size: String(MiB), sha256: sha256(partOf(0)) }]);
    await t.rejects(client.complete(repository, id, { sha256: sha256(bytes) }), { reason: 'parts_incomplete' });
    await t.rejects(client.status(repository, id, controller.signal), { message: 'enough' });

    await client.cancel(repository, id);
    await t.rejects(resume(id), { status: 409, reason: 'upload_ended', details: { state: 'cancelled' } });
    await t.rejects(resume(randomUUID()), { status: 404, reason: 'upload_not_found' });
  });

  t.test(`${platform}: status, parts and complete make one call, and complete may be sent again`, async (t) => {
    const { id, path } = await session([0, 1, 2, 3], { sha256: sha256(bytes) });
    const { proxied, seen } = await behind(t, Array(3).fill(loseAnswer), {}, { applies: /./ });
    for (const call of ['status', 'parts', 'complete']) {
      await t.rejects(proxied[call](repository, id), { code: 'connection_failed' });
    }
    t.equal(seen.length, 3);
    t.same([await proxied.complete(repository, id)], await revisionsOf(path));
  });

  t.test(`${platform}: put and publish go by session beyond 8 MiB, or with a key`, async (t) => {
    const proxy = await behind(t, []);
    const put = (content, options) => proxy.proxied.put(repository, `${platform}-put`, new Blob([content]), options);
    await put(large.subarray(1));
    t.same(partsSeen(proxy), []);
    const stored = await put(large, { partSize: 4 * MiB });
    t.same(partsSeen(proxy), [0, 1, 2]);
    t.ok(await holds(stored, large));
    t.has(await put(large), { id: stored.id, created: false });

    const idempotencyKey = randomUUID();
    t.same(await put('a', { idempotencyKey }), await put('a', { idempotencyKey }));
    await t.rejects(put('b', { idempotencyKey }), { reason: 'idempotency_mismatch' });
    t.has(await put('', { idempotencyKey: randomUUID() }), { size: '0', revision: 4, created: true });

    const publish = (content) => client.publish(repository, new Blob([content]), { idempotencyKey: randomUUID() });
    t.has(await publish(upack({ name: platform, version: '1.0.0' })), { kind: 'package', name: platform });
    await t.rejects(publish('no archive'), { name: 'SluiceHttpError', status: 422, reason: 'not_a_zip' });
  });
}

const client = new node.SluiceClient(cluster.url, () => token);

async function behind(t, faults, where = PARTS, options = {}) {
  const proxy = await faultProxy(t, cluster.url, faults, where);
  return { ...proxy, client: new node.SluiceClient(proxy.url, () => token, { baseDelayMs: 1, ...options }) };
}

t.test('a part that stalls times out, and only it is sent again', async (t) => {
  const proxy = await behind(t, [swallow], PARTS, { attemptTimeoutMs: 1500 });
  const retries = [];
  const onRetry = ({ error }) => retries.push(error.code);
  await proxy.client.resumeFile(repository, (await session([0, 1])).id, fileWith(bytes), { onRetry });
  t.same(retries, ['timeout']);
  t.equal(proxy.seen.length, 3);
});

t.test('a verification may outlast the timeout of an attempt', async (t) => {
  const slow = tampered(() => new Promise((resolve) => setTimeout(resolve, 1200)));
  const impatient = { attemptTimeoutMs: 1000, maxRetries: 0 };
  const proxy = await behind(t, () => slow, { applies: /complete$|waitSeconds/ }, impatient);
  const { id } = await session([0, 1, 2, 3], { sha256: sha256(bytes) });
  const [direct, polled] = await Promise.all([
    proxy.client.complete(repository, id),
    proxy.client.resume(repository, id, blob),
  ]);
  t.has(polled, direct);
});

t.test('parts that the store lost are sent again, but not for ever', async (t) => {
  const { id } = await session([0, 1, 2, 3]);
  await losePart(id, 1);
  const proxy = await behind(t, []);
  t.ok(await holds(await proxy.client.resume(repository, id, blob), bytes));
  t.same(partsSeen(proxy), [1]);

  const doomed = await session();
  const leaky = await behind(t, () => tampered(() => losePart(doomed.id, 2)), { applies: /complete/ });
  await t.rejects(leaky.client.resume(repository, doomed.id, blob), { reason: 'parts_incomplete' });
  t.equal(leaky.seen.length, 3);
});

t.test('a job that ran out of attempts is reported, and the next resume queues it again', async (t) => {
  const { id } = await session([0, 1, 2, 3], { sha256: sha256(bytes) });
  const failure = sql.json({ reason: 'store_unavailable', message: 'The disk is away.' });
  async function exhaust() {
    const [job] = await sql`
      insert into jobs (kind, subject, state, failure, principal_id)
      select 'verify-upload', id, 'failed', ${failure}, principal_id from uploads where id = ${id} returning id`;
    await sql`update uploads set state = 'verifying', job_id = ${job.id} where id = ${id}`;
    return JSON.stringify((await admin.get(`/api/v1/jobs/${job.id}`)).body);
  }
  const failingJob = async (response, ...rest) => answer(202, {}, await exhaust())(response, ...rest);
  const proxy = await behind(t, [failingJob], { applies: /complete/ });
  await t.rejects(proxy.client.resume(repository, id, blob), { status: 503, message: 'The disk is away.' });
  t.equal(proxy.seen.length, 1);
  t.ok(await holds(await proxy.client.resume(repository, id, blob), bytes));
});

t.test('a state that only a later server knows is waited out', async (t) => {
  const scanning = alteredJson((upload) => Object.assign(upload, { state: 'scanning', artifact: undefined }));
  const proxy = await behind(t, [scanning], POLLS);
  t.has(await proxy.client.resume(repository, (await session()).id, blob), { created: true });
  t.equal(proxy.seen.length, 2);
});

t.test('a file that is rewritten in mid-upload is not published, even under its old time', async (t) => {
  const [{ id, path }, file] = [await session(), fileWith(bytes)];
  fs.utimesSync(file, 1, 1);
  function onProgress({ doneBytes }) {
    if (doneBytes !== MiB) return;
    fs.writeFileSync(file, large.subarray(0, bytes.length), { flag: 'r+' });
    fs.utimesSync(file, 1, 1);
  }
  await t.rejects(client.resumeFile(repository, id, file, { concurrency: 1, onProgress }), { code: 'file_changed' });
  t.equal((await admin.get(`${R}/raw/${path}`)).status, 404);
});

t.test('a Blob that understates the size of its file is refused', async (t) => {
  const file = fileWith('start');
  fs.truncateSync(file, 4 * GiB + 5);
  const huge = await fs.openAsBlob(file);
  // Node 20 says 5 bytes. One that gets it right is stopped by the quota.
  const { name } = await admin.repository({ quotaBytes: MiB });
  await t.rejects(client.put(name, 'huge', huge), { code: huge.size === 5 ? 'size_mismatch' : 'capacity_exceeded' });
});

t.test('a failed put cancels a session that its caller cannot name, and keeps one that it can', async (t) => {
  const proxy = await behind(t, () => refusal(403, 'forbidden', 'permission_missing'));
  const file = fileWith(large);
  await t.rejects(proxy.client.putFile(repository, 'named', file), { status: 403 });
  t.same(await unfinished(), []);
  let upload;
  await t.rejects(proxy.client.putFile(repository, 'named', file, { onSession: (opened) => (upload = opened) }));
  t.ok(await holds(await client.resumeFile(repository, upload.id, file), large));
});

t.test('a stream goes in checked parts that are retried, whatever its length', async (t) => {
  const proxy = await behind(t, [loseAnswer, answer(502, {}, '')]);
  for (const size of [bytes.length, 2 * MiB, MiB - 1, 0]) {
    const content = bytes.subarray(0, size);
    const stream = Readable.from([content.subarray(0, 70), Buffer.alloc(0), content.subarray(70)]);
    const stored = await proxy.client.putFile(repository, 'streamed', stream, { partSize: MiB, concurrency: 2 });
    t.ok(await holds(stored, content), `${size} bytes`);
  }
  t.equal(proxy.seen.length, 2 + 4 + 2);

  const spoiling = await behind(t, () => tampered(({ body }) => (body[0] ^= 1)), { applies: /content|parts\// });
  for (const content of [Buffer.from('short'), bytes]) {
    const putting = spoiling.client.putFile(repository, 'spoilt', Readable.from([content]), { partSize: MiB });
    await t.rejects(putting, { reason: 'sha256_mismatch' });
  }
  t.equal((await admin.get(`${R}/raw/spoilt`)).status, 404);
  await t.rejects(client.putFile(repository, 'text', Readable.from(['text'])), { code: 'invalid_argument' });
});

t.test('a stream is read only as far as its parts are accepted', async (t) => {
  let given = 0;
  async function* endless() {
    for (;;) yield (given++, partOf(0));
  }
  const controller = new AbortController();
  const proxy = await behind(t, (request) => indexOf(request) > 0 && swallow);
  const putting = proxy.client.putFile(repository, 'endless', endless(), { partSize: MiB, signal: controller.signal });
  await eventually('four parts are stuck', () => proxy.seen.length === 5 && given > 5);
  controller.abort(new Error('enough'));
  await t.rejects(putting, { message: 'enough' });
  t.equal(given, 6);
});

t.test('a stream continues a session only with the same bytes', async (t) => {
  const { id } = await session([0, 1]);
  const proxy = await behind(t, []);
  const resume = (content) => proxy.client.resumeFile(repository, id, Readable.from([content]));
  await t.rejects(resume(changedAt(MiB)), { code: 'file_changed' });
  await t.rejects(resume(bytes.subarray(0, 2 * MiB)), { code: 'size_mismatch' });
  const artifact = await resume(bytes);
  t.same(partsSeen(proxy), [2, 3]);
  t.ok((await buffer(await client.downloadVerified(repository, artifact))).equals(bytes));
});
