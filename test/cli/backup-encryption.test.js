import { execFileSync } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import t from 'tap';
import { encryptedSize, VaultKey } from '#ops/backup/age.js';
import { encryptedStore } from '#ops/backup/encrypted-store.js';
import { writeObject } from '#ops/copy.js';
import { KiB, MiB } from '#shared/limits.js';
import { openStore } from '#shared/node/store/index.js';
import { placeSegments } from '#shared/node/store/segments.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { Client } from '#test/http.js';
import { holds } from '#test/property.js';
import { scratchDirectory } from '#test/scratch.js';
import { startServe } from '#test/serve.js';
import { addressOf, HARMS, objectIn, publishBlob } from '#test/vaults.js';

const cluster = await startCluster(t);
const { SLUICE_DATABASE_URL, SLUICE_STORE } = cluster.env;
const sluice = shell({ SLUICE_DATABASE_URL, SLUICE_STORE });
const [keyFile, otherFile] = ['vault.key', 'other.key'].map((name) => join(sluice.cwd, name));
await sluice.json(['backup', 'keygen', keyFile]);
execFileSync('age-keygen', ['-o', otherFile], { stdio: 'pipe' });
const withKey = (file = keyFile) => ({ env: { SLUICE_VAULT_KEY_FILE: file } });
const decryptedByAge = (path) => execFileSync('age', ['-d', '-i', keyFile, path], { maxBuffer: 2 ** 26 });

t.test('a key is private, and is never overwritten', async (t) => {
  t.equal(statSync(keyFile).mode & 0o777, 0o600);
  t.match(await sluice.run(['backup', 'keygen', keyFile]), { status: 2, stderr: /exists/ });
});

t.test('age itself opens any object, and any range of it reads back', async (t) => {
  const directory = scratchDirectory();
  const key = await VaultKey.parse(/AGE-\S+/.exec(readFileSync(keyFile, 'utf8'))[0]);
  const store = encryptedStore(await openStore({ address: addressOf(directory), installationId: randomUUID() }), key);
  await store.prepare();
  const sizes = fc
    .tuple(fc.nat(3), fc.integer({ min: -1, max: 1 }))
    .map(([chunks, more]) => Math.max(0, chunks * 64 * KiB + more));
  await holds(t, [sizes, fc.nat(), fc.nat(), fc.nat()], async (size, ...numbers) => {
    const [name, bytes] = [randomUUID(), randomBytes(size)];
    const [start, cut, end] = numbers.map((number) => number % (size + 1)).sort((a, b) => a - b);
    await writeObject(store, name, [bytes.subarray(0, cut), bytes.subarray(cut)]);
    const [reader, range] = [store.read(placeSegments([{ key: name, size }])), Buffer.alloc(end - start)];
    await reader.read(range, start).finally(() => reader.close());
    const path = objectIn(directory, name);
    const hasSizes = statSync(path).size === encryptedSize(size) && (await store.inspect(name)).size === size;
    return hasSizes && range.equals(bytes.subarray(start, end)) && decryptedByAge(path).equals(bytes);
  });
});

t.test('an encrypted vault shows nothing, is mended, and restores only with its key', async (t) => {
  const vault = scratchDirectory();
  const blobs = [await publishBlob(cluster, 100), await publishBlob(cluster, 2.5 * MiB)];
  const { point } = await sluice.json(['backup', 'create', vault], withKey());
  const files = readdirSync(vault, { recursive: true }).filter((name) => statSync(join(vault, name)).isFile());
  const isEncrypted = (name) => /^(age-encryption|-----BEGIN AGE)/.test(readFileSync(join(vault, name), 'latin1'));
  t.same(files.filter((name) => !isEncrypted(name)).sort(), ['sluice-store.txt', 'sluice-vault.json']);
  t.has(JSON.parse(decryptedByAge(join(vault, `point-${point}.json`))), { blobs: 2 });

  HARMS.flip(objectIn(vault, blobs[0].id), 30);
  HARMS.flip(objectIn(vault, blobs[1].parts[0]), 100_000);
  HARMS.cut(objectIn(vault, blobs[1].parts[1]), 70_000);
  t.match(await sluice.run(['backup', 'verify', vault], withKey()), { status: 6, stdout: /2 blobs/ });
  t.has(await sluice.json(['backup', 'create', vault, '--keep', '1'], withKey()), { copiedBlobs: 2 });
  t.has(await sluice.json(['backup', 'verify', vault], withKey()), { sound: true });

  for (const hasHeader of [true, false]) {
    if (!hasHeader) rmSync(join(vault, 'sluice-vault.json'));
    for (const command of ['create', 'list']) {
      t.match(await sluice.run(['backup', command, vault]), { status: 2, stderr: /name its key/ });
      t.match(await sluice.run(['backup', command, vault], withKey(otherFile)), { status: 2, stderr: /another key/ });
    }
  }

  const [data, asSaved] = [scratchDirectory(), join(sluice.cwd, 'notepad.key')];
  writeFileSync(asSaved, `\ufeff${readFileSync(keyFile, 'utf8').replaceAll('\n', '\r\n')}`, 'utf16le');
  await shell().json(['backup', 'restore', vault, '--data', data], withKey(asSaved));
  const restored = await startServe({ data });
  t.teardown(restored.stop);
  for (const { path, bytes } of blobs)
    t.ok(
      (await new Client(restored.url, cluster.token).get(`/api/v1/repositories/releases/raw/${path}`)).bytes.equals(
        bytes,
      ),
    );
});

t.test('a plain vault is still read with a key set, but never written', async (t) => {
  const vault = scratchDirectory();
  await sluice.json(['backup', 'create', vault]);
  t.match(await sluice.run(['backup', 'create', vault], withKey()), { status: 2, stderr: /not encrypted/ });
  t.match(await sluice.run(['backup', 'verify', vault], withKey()), { status: 0, stderr: /not encrypted/ });
});

t.test('a mistyped key is refused, and not shown', async (t) => {
  const typed = join(sluice.cwd, 'typed.key');
  writeFileSync(
    typed,
    readFileSync(keyFile, 'utf8').replace(/(?<=KEY-1.{9})./, (sign) => (sign === 'Q' ? 'P' : 'Q')),
  );
  const { status, stderr } = await sluice.run(['backup', 'create', scratchDirectory()], withKey(typed));
  t.equal(status, 2);
  t.match(stderr, /wrong character/);
  t.notMatch(stderr, /AGE-SECRET/i);
  const given = await sluice.run(
    ['backup', 'list', sluice.cwd],
    withKey(/AGE-\S+/.exec(readFileSync(keyFile, 'utf8'))[0]),
  );
  t.match(given, { status: 2, stderr: /^sluice: [^-]*not the key itself/ });
});
