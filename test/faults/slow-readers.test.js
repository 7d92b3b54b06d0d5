import t from 'tap';
import { MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { eventually } from '#test/processes.js';

const READERS = 900;
/** So many may wait with a block and an open file each. */
const WITH_BLOCKS = 512;

const cluster = await startCluster(t);
const { admin } = cluster;
const { R } = await admin.repository();
const { bytes } = await admin.publishRandom(`${R}/raw/popular`, MiB + 123);

for (const [way, env] of Object.entries({ 'by sendfile': {}, 'through buffers': { SLUICE_SENDFILE: 'false' } })) {
  t.test(`${way}, a crowd of stalled readers holds few files, and then gets the right bytes`, async (t) => {
    await cluster.limit(t, { maxDownloads: 4 * READERS });
    const gateway = await cluster.addGateway(env);
    t.teardown(() => gateway.stop());
    const client = admin.via(gateway.url);
    const responses = await Promise.all(
      Array.from({ length: READERS }, () => client.startDownload(`${R}/raw/popular`)),
    );
    await eventually('the others have closed their files', () => gateway.inUse().files <= WITH_BLOCKS);
    t.ok(gateway.inUse().streams > WITH_BLOCKS + 100, 'they are still running');
    let exact = 0;
    for (const res of responses) exact += Number(Buffer.concat(await res.toArray()).equals(bytes));
    t.equal(exact, READERS);
    await eventually('nothing is held', () => Object.values(gateway.inUse()).every((count) => count === 0));
  });
}
