import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { truncate } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { makeCertificate } from '#test/certificate.js';
import { startCluster } from '#test/cluster.js';
import { Client, uniqueName } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { openSession } from '#test/sessions.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const { R } = await admin.repository();
const { cert, key } = makeCertificate();

const { bytes } = await admin.publishRandom(`${R}/raw/whole`, 24 * MiB + 17);
const parted = await openSession(admin, R, bytes);
await (await parted.sendAll()).complete();

const WAYS = {
  'by sendfile': {},
  'through buffers': { SLUICE_SENDFILE: 'false' },
  'over HTTPS': { SLUICE_TLS_CERT: cert, SLUICE_TLS_KEY: key },
};

for (const [way, env] of Object.entries(WAYS)) {
  t.test(way, async (t) => {
    const gateway = await cluster.addGateway(env);
    t.teardown(() => gateway.stop());
    const client = new Client(gateway.url, admin.token, { ca: readFileSync(cert) });
    const isIdle = () => Object.values(gateway.inUse()).every((count) => count === 0);

    t.test('whole files and ranges are exact, also across segments', async (t) => {
      for (const path of [`${R}/raw/whole`, parted.raw]) {
        t.ok((await client.get(path)).bytes.equals(bytes));
        for (const [start, end] of [
          [1, 9 * MiB + 1],
          [MiB - 1, MiB + 1],
          [20 * MiB, bytes.length],
        ]) {
          t.ok(
            (await client.get(path, { range: `bytes=${start}-${end - 1}` })).bytes.equals(bytes.subarray(start, end)),
          );
        }
      }
    });

    t.test('large buffers are borrowed only where the kernel cannot send by itself', async (t) => {
      let borrowed = 0;
      for await (const chunk of await client.startDownload(`${R}/raw/whole`))
        borrowed += chunk.length && gateway.inUse().buffers;
      t.equal(borrowed === 0, way === 'by sendfile' && process.platform === 'linux');
    });

    t.test('an overwrite during a download leaves that download with the old bytes', async (t) => {
      const path = `${R}/raw/${uniqueName('moving')}`;
      await admin.put(path, bytes);
      const running = await client.startDownload(path);
      const newer = randomBytes(MiB);
      await admin.put(path, newer);
      t.ok((await buffer(running)).equals(bytes));
      t.ok((await client.get(path)).bytes.equals(newer));
    });

    t.test('a file that shrinks in mid-download cuts the connection', async (t) => {
      const { headers, body } = await admin.put(`${R}/raw/${uniqueName('shrinking')}`, bytes);
      const running = await client.startDownload(headers.location);
      await truncate(await cluster.fileOf(body), 23 * MiB);
      await t.rejects(buffer(running), { code: 'ECONNRESET' });
    });

    t.test('aborted downloads give back their files, buffers and slots, and disturb no other', async (t) => {
      const steady = Array.from({ length: 3 }, () => client.get(`${R}/raw/whole`));
      const aborted = Array.from({ length: 50 }, async (_, n) => {
        const req = client.open('GET', `${R}/raw/whole`).end();
        if (n % 2 === 0) await new Promise((resolve) => req.on('finish', resolve));
        else {
          let received = 0;
          for await (const chunk of await req.response) if ((received += chunk.length) > n * 0.12 * MiB) break;
        }
        req.destroy();
      });
      await Promise.all(aborted);
      for (const answer of await Promise.all(steady)) t.ok(answer.bytes.equals(bytes));
      await eventually('nothing is held', isIdle);
    });

    t.test('bytes are exact under a cap', async (t) => {
      await cluster.limit(t, { downloadBytesPerSecond: 1000 * MiB });
      await eventually(
        'the cap is leased',
        async () =>
          (await admin.all('/api/v1/admin/gateways')).find(({ name }) => name.includes(gateway.url))
            .leasedDownloadBytesPerSecond,
      );
      const answers = await Promise.all([client.get(`${R}/raw/whole`), client.get(parted.raw)]);
      for (const answer of answers) t.ok(answer.bytes.equals(bytes));
    });
  });
}

t.test('hundreds of downloads at once all end, with the right bytes', async (t) => {
  const { bytes } = await admin.publishRandom(`${R}/raw/popular`, MiB / 2);
  await cluster.limit(t, { maxDownloads: 1000 });
  const answers = Array.from({ length: 400 }, async () => (await admin.get(`${R}/raw/popular`)).bytes.equals(bytes));
  t.same(new Set(await Promise.all(answers)), new Set([true]));
});
