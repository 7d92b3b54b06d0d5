import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { SluiceClient } from '#sdk/index.js';
import { MiB } from '#shared/limits.js';
import { build, noise, releases } from '#test/builds.js';
import { cutAfter, faultProxy } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { outcome, sha256 } from '#test/http.js';

const cluster = await startCluster(t);
const { admin, sql, objects } = cluster;
const { R, A, repository, publish, agent, quarantine } = await releases(admin, []);

const [TEXT, NOISE] = [Buffer.from(noise('text', 2 * MiB).toString('hex')), noise('noise', MiB)];
const FILES = {
  'package/large.txt': { data: TEXT, method: 8, descriptor: true },
  'package/noise.bin': { data: NOISE },
  'package/nothing': { data: '', mode: 0 },
  'package/upack.json': { data: 'inner' },
  'package/ü "x"; 100%.txt': { data: 'odd' },
  ...Object.fromEntries(Array.from({ length: 1100 }, (_, index) => [`package/many/${index}`, { data: `n${index}` }])),
};
const artifact = await publish(
  '1.0.0',
  build('1.0.0', [
    ...Object.entries(FILES).map(([name, entry]) => ({ name, ...entry })),
    { name: 'package\\win\\a.txt', data: 'w' },
    { name: 'package/bzip', data: 'BZh', method: 12 },
  ]),
);
const get = (path, headers) => agent.get(`${A('1.0.0')}/entries/content?path=${encodeURIComponent(path)}`, headers);

t.test('the list has each entry with its size, mode and hash, by pages', async (t) => {
  const items = await agent.all(`${A('1.0.0')}/entries`, 333);
  const byPath = Object.fromEntries(items.map(({ path, ...item }) => [path, item]));
  t.equal(items.length, 7 + 1105 + 2);
  t.same(byPath['package/large.txt'], { type: 'file', size: String(TEXT.length), mode: '644', sha256: sha256(TEXT) });
  t.match(byPath, {
    'package/bin/run': { mode: '755' },
    'package/start': { type: 'link' },
    'package/empty': { type: 'folder', mode: '750', sha256: null },
    'package/nothing': { mode: null, sha256: sha256('') },
    'package/win/a.txt': { size: '1' },
    'package/bzip': { sha256: null },
  });
  const listed = [];
  for await (const item of new SluiceClient(cluster.url, () => agent.token).listEntries(repository, artifact.id))
    listed.push(item);
  t.same(listed, items);
  t.equal(outcome(await agent.get(`${A('1.0.0')}/entries?after=x`)), '400 invalid_cursor');
});

t.test('one file comes unpacked, with its hash', async (t) => {
  for (const [path, { data }] of [...Object.entries(FILES).slice(0, 6), Object.entries(FILES).at(-1)]) {
    const { bytes, headers } = await get(path);
    t.ok(bytes.equals(Buffer.from(data)), path);
    t.equal(headers['x-checksum-sha256'], sha256(data));
    t.equal((await get(path, { 'if-none-match': headers.etag })).status, 304);
  }
  t.equal((await get('win/a.txt')).text, 'w');
  t.match((await get('upack.json')).text, '"app"', 'the exact path wins');
  for (const path of ['missing', 'empty', 'start', '', '../upack.json'])
    t.equal(outcome(await get(path)), '404 entry_not_found');
  t.equal(outcome(await get('bzip')), '422 unsupported_method');
  const asset = (await admin.put(`${R}/raw/plain.zip`, build('1.0.0'))).body;
  t.equal(outcome(await agent.get(`${R}/artifacts/${asset.id}/entries`)), '400 invalid_request');
});

t.test('the SDK checks an entry, and goes on after a cut', async (t) => {
  const proxy = await faultProxy(t, cluster.url, [undefined, cutAfter(MiB)]);
  const client = new SluiceClient(proxy.url, () => agent.token, { baseDelayMs: 1 });
  t.ok((await buffer(await client.downloadVerified(repository, artifact.id, { entry: 'large.txt' }))).equals(TEXT));
  await t.rejects(client.downloadVerified(repository, artifact.id, { entry: 'nope' }), /has no file "nope"/);
});

t.test('a lost index is built again, and damaged bytes are not sent', async (t) => {
  const [{ blob_id: key }] = await sql`select blob_id from artifacts where id = ${artifact.id}`;
  await objects.writeSidecar(key, 'entries', Buffer.from('lost'));
  t.equal((await get('many/1099')).text, 'n1099');

  const bytes = build('2.0.0', [{ name: 'package/noise.bin', data: NOISE }]);
  const { id } = await publish('2.0.0', bytes);
  const [{ blob_id: other }] = await sql`select blob_id from artifacts where id = ${id}`;
  const index = await objects.readSidecar(other, 'entries');
  await cluster.overwrite(other, bytes.fill(0, 2000, 2010));
  await objects.writeSidecar(other, 'entries', index);
  t.equal(outcome(await agent.get(`${A('2.0.0')}/entries/content?path=noise.bin`)), '500 blob_damaged');
});

t.test('a quarantine bars the entries and the deltas too', async (t) => {
  await quarantine('1.0.0');
  for (const route of ['entries', 'entries/content?path=version', 'chunks', 'ranges?bytes=0-1', 'content?sha256sum'])
    t.equal(outcome(await agent.get(`${A('1.0.0')}/${route}`)), '403 quarantined');
});
