import { execFileSync, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { deflateRawSync } from 'node:zlib';
import fc from 'fast-check';
import t from 'tap';
import { checkPackage, openDirectory } from '#shared/node/archive/check.js';
import { checkContent } from '#shared/node/archive/content.js';
import { forEachEntry } from '#shared/node/archive/directory.js';
import { EntryIndex } from '#shared/node/archive/entry-index.js';
import { UnusableIndex } from '#shared/node/store/paged-sidecar.js';
import { readLocalHeader } from '#shared/node/archive/records.js';
import { ReadWindow } from '#shared/node/archive/source.js';
import { KiB, MiB } from '#shared/limits.js';
import { sha256 } from '#test/http.js';
import { holds } from '#test/property.js';
import { scratchDirectory } from '#test/scratch.js';
import { sourceOf, symlink, zip } from '#test/zip.js';

const MANIFEST = { name: 'upack.json', data: '{"name":"app","version":"1.0.0"}' };
const FILE = { name: 'package/a.txt', data: 'hello, hello, hello' };
const noise = (seed, length) => createHash('shake256', { outputLength: length }).update(String(seed)).digest();
const text = (seed, length) => Buffer.from(noise(seed, length).toString('hex')).subarray(0, length);
/** Too large to be inflated in one call, or read in one. */
const LARGE = { name: FILE.name, data: text('large', 3 * MiB), method: 8 };
const deflatedLarge = deflateRawSync(LARGE.data);

const beside = (...entries) => zip([MANIFEST, ...entries]);
const directoryOf = (bytes) => openDirectory(new ReadWindow(sourceOf(bytes)));

async function check(bytes, source = sourceOf(bytes), signal = undefined) {
  await checkPackage(sourceOf(bytes));
  return checkContent(source, await directoryOf(bytes), sha256(bytes), signal);
}

async function open(bytes, index) {
  const read = async (start, most) => index.subarray(start, start + most);
  return new EntryIndex(read, sha256(bytes), await directoryOf(bytes));
}

async function entriesOf(bytes, index, first) {
  const entries = [];
  for await (const entry of (await open(bytes, index)).entries(new ReadWindow(sourceOf(bytes)), first))
    entries.push(entry);
  return entries;
}

/** Counts the bytes read, and the reads that did not continue the one before: on S3 each of those is a request. */
function counting(bytes) {
  const source = { ...sourceOf(bytes), bytes: 0, jumps: 0 };
  let end;
  source.read = (target, position) => {
    source.bytes += target.length;
    source.jumps += Number(position !== end);
    end = position + target.length;
    return sourceOf(bytes).read(target, position);
  };
  return source;
}

t.test('each stored or deflated entry gets its SHA-256, and any other is accepted without', async (t) => {
  const entries = [
    MANIFEST,
    { name: 'package/', mode: 0o40755 },
    { ...FILE, mode: 0o100755 },
    { ...FILE, name: 'package/descriptor', method: 8, descriptor: true },
    { ...FILE, name: 'package/wide', method: 8, zip64: true },
    { name: 'package/empty', method: 8 },
    { name: 'package/empty-without-data', method: 8, stored: Buffer.alloc(0) },
    { ...LARGE, name: 'package/large', stored: deflatedLarge, descriptor: true },
    { ...LARGE, name: 'package/padded', stored: Buffer.concat([deflatedLarge, Buffer.alloc(2 * MiB)]) },
    { ...LARGE, name: 'package/stored', method: 0 },
    { name: 'package/zeros', data: Buffer.alloc(16 * MiB), method: 8 },
    symlink('package/link', 'a.txt'),
    { ...FILE, name: 'package/zstd', method: 93, crc: 1 },
  ];
  const bytes = zip(entries);
  t.strictSame(
    (await entriesOf(bytes, await check(bytes))).map(({ index, name, size, mode, sha256 }) => ({
      index,
      name,
      size,
      mode,
      sha256,
    })),
    entries.map(({ name, data = '', mode = 0o100644, method }, index) => ({
      ...{ index, name, size: data.length, mode },
      sha256: method === 93 ? undefined : sha256(data),
    })),
  );
});

t.test('an entry that does not unpack to what it declares is refused by name', async (t) => {
  const small = { ...FILE, method: 8 };
  const large = { ...LARGE, stored: deflatedLarge };
  const cases = [
    ...[FILE, small, large, { ...LARGE, method: 0 }].map((entry) => [{ ...entry, crc: 1 }, /match its CRC/]),
    [{ ...small, descriptor: true, crc: 1 }, /match its CRC/],
    [{ ...symlink(FILE.name, 'b'), crc: 1 }, /match its CRC/],
    [{ name: FILE.name, crc: 1 }, /match its CRC/],
    [{ ...FILE, local: { crc: 1 } }, /local header gives another/],
    [{ ...small, local: { size: 1 } }, /local header gives another/],
    [{ ...FILE, size: 18 }, /19 bytes in the archive cannot unpack to the declared 18/],
    ...[small, large].flatMap((entry) => [
      [{ ...entry, size: entry.data.length + 1 }, /unpacks to \d+ bytes, not the declared/],
      [{ ...entry, size: entry.data.length - 1 }, /unpacks to more than/],
      [{ ...entry, size: 0 }, /unpacks to more than/],
      [{ ...entry, stored: (entry.stored ?? deflateRawSync(entry.data)).subarray(0, -3) }, /deflated data is broken/],
      [{ ...entry, stored: Buffer.alloc(entry.data.length, 0xff) }, /deflated data is broken/],
    ]),
  ];
  for (const [entry, problem] of cases) {
    const message = new RegExp(`^The entry "package/a.txt" is corrupt: .*${problem.source}`);
    await t.rejects(check(beside(entry, { name: 'last' })), { reason: 'entry_corrupt', message }, problem.source);
  }
});

t.test('a bomb is refused before most of it is read', async (t) => {
  const block = deflateRawSync(Buffer.alloc(16 * MiB), { finishFlush: 3 });
  const bomb = { ...FILE, method: 8, zip64: true, stored: Buffer.concat(Array(1024).fill(block)) };
  for (const [size, message] of [
    [MiB, /more than the declared/],
    [2 ** 40, /cannot unpack to the declared/],
  ]) {
    const bytes = beside({ ...bomb, size });
    const source = counting(bytes);
    await t.rejects(check(bytes, source), { reason: 'entry_corrupt', message });
    t.ok(source.bytes < 2 * MiB, `${source.bytes} of ${bytes.length} bytes were read`);
  }
});

t.test('the file is read once and forwards, whatever the order of its directory', async (t) => {
  const files = Array.from({ length: 3000 }, (_, n) => ({ name: `${n}`, data: noise(n, n), descriptor: n % 2 }));
  const bytes = zip([MANIFEST, ...files], { order: (all) => all.toSorted((a, b) => a[16] - b[16]) });
  const source = counting(bytes);
  const entries = await entriesOf(bytes, await check(bytes, source));
  t.equal(source.jumps, 2, 'to the directory, and back to the start');
  t.ok(source.bytes < 1.1 * bytes.length);
  t.notSame(entries[1].name, '0');
  t.ok(entries.every(({ name, sha256: hash }) => hash === sha256((files[name] ?? MANIFEST).data)));
});

t.test('a failed read, or a signal, ends the check and is no refusal', async (t) => {
  const bytes = beside(FILE, { ...LARGE, name: 'deflated', stored: deflatedLarge }, { ...LARGE, name: 'b', method: 0 });
  const failure = new Error('the disk failed');
  const failingAt = (read) => ({
    size: bytes.length,
    read: (...at) => (read-- === 0 ? Promise.reject(failure) : sourceOf(bytes).read(...at)),
  });
  let reads = 0;
  while ((await check(bytes, failingAt(reads)).catch((error) => error)) === failure) reads++;
  t.ok(reads >= 5);
  await t.resolves(check(bytes, failingAt(reads)));
  await t.rejects(check(bytes, sourceOf(bytes), AbortSignal.abort(failure)), failure);
});

t.test('a window gives the right bytes after any sequence of reads', async (t) => {
  const bytes = noise('window', 8 * KiB);
  const read = fc.tuple(fc.nat(4 * KiB), fc.nat(2 * KiB), fc.boolean());
  await holds(t, [fc.integer({ min: 1, max: 3 * KiB }), fc.array(read)], async (readAhead, reads) => {
    const window = new ReadWindow(sourceOf(bytes), readAhead);
    for (const [position, length, some] of reads) {
      const got = await (some ? window.readSome(position, length) : window.read(position, length));
      const expected = bytes.subarray(position, position + (some ? Math.min(length, Math.max(1, got.length)) : length));
      if (!got.equals(expected)) return false;
    }
    return true;
  });
});

t.test('the entry index', async (t) => {
  const numbered = (count) => beside(...Array.from({ length: count - 1 }, (_, n) => ({ name: `${n}`, data: `${n}` })));
  const bytes = numbered(2049);
  const index = await check(bytes);
  const all = await entriesOf(bytes, index);

  t.test('is read from any place on', async (t) => {
    t.match(index.toString('latin1'), new RegExp(`^sluice-entries 1 ${sha256(bytes)} 0002049\n`));
    t.equal(all.length, 2049);
    for (const first of [1, 1023, 1024, 2048, 2049, 9000])
      t.equal(JSON.stringify(await entriesOf(bytes, index, first)), JSON.stringify(all.slice(first)));
    const many = numbered(17 * 1024);
    t.has((await entriesOf(many, await check(many))).slice(-1), [{ index: 17_407, sha256: sha256('17406') }]);
  });

  t.test('is unusable once any byte is changed or cut off', async (t) => {
    t.ok(await (await open(bytes, index)).isUsable());
    const place = fc.oneof(fc.nat(200), fc.nat(index.length - 1), fc.constant(index.length - 1));
    await holds(t, [place, fc.nat(255)], async (at, mask) => {
      const changed = Buffer.from(index);
      changed[at] ^= mask;
      return !(await (await open(bytes, mask === 0 ? index.subarray(0, at) : changed)).isUsable());
    });
    await t.rejects(entriesOf(bytes, Buffer.alloc(0)), UnusableIndex);
  });

  t.test("is unusable with another package's pages, or its own in another order", async (t) => {
    const start = index.indexOf('\n') + 1;
    const page = (n) => index.subarray(start + n * 32_804, start + (n + 1) * 32_804);
    const other = await checkContent(sourceOf(bytes), await directoryOf(bytes), sha256('other'));
    const withHeader = (...pages) => Buffer.concat([index.subarray(0, start), ...pages]);
    t.ok(await (await open(bytes, withHeader(page(0), page(1), page(2)))).isUsable());
    for (const wrong of [other, withHeader(other.subarray(start)), withHeader(page(1), page(0), page(2))])
      await t.rejects(entriesOf(bytes, wrong), UnusableIndex);
  });
});

t.test("Info-ZIP's archives are judged as `unzip -t` judges them, whole and overwritten", async (t) => {
  const file = fc.tuple(
    fc.constantFrom(noise, text, (_, n) => Buffer.alloc(n)),
    fc.nat(),
    fc.oneof(fc.nat(2000), fc.nat(600 * KiB)),
  );
  const form = fc.constantFrom(['a.zip'], ['a.zip', '-0'], ['a.zip', '-9'], ['a.zip', '-fz'], ['a.zip', '-fd'], ['-']);
  const edits = fc.array(fc.tuple(fc.nat(), fc.uint8Array({ minLength: 1, maxLength: 4 })), {
    minLength: 4,
    maxLength: 4,
  });
  let refused = 0;
  await holds(
    t,
    [fc.array(file, { minLength: 1, maxLength: 4 }), form, edits],
    async (files, [out, ...flags], edits) => {
      const cwd = scratchDirectory();
      mkdirSync(join(cwd, 'package'));
      writeFileSync(join(cwd, MANIFEST.name), MANIFEST.data);
      for (const [n, [make, seed, size]] of files.entries()) writeFileSync(join(cwd, `package/${n}`), make(seed, size));
      const names = [MANIFEST.name, ...files.map((_, n) => `package/${n}`)];
      const piped = execFileSync('zip', ['-qX', ...flags, out, ...names], { cwd, maxBuffer: 16 * MiB });
      const bytes = out === '-' ? piped : readFileSync(join(cwd, out));
      const hashes = (await entriesOf(bytes, await check(bytes))).map((entry) => entry.sha256);
      if (String(hashes) !== String(names.map((name) => sha256(readFileSync(join(cwd, name)))))) return false;

      const window = new ReadWindow(sourceOf(bytes));
      const stretches = [];
      await forEachEntry(window, await directoryOf(bytes), async ({ localHeader, storedSize }, index) => {
        if (index > 0 && storedSize > 0) stretches.push([(await readLocalHeader(window, localHeader)).end, storedSize]);
      });
      for (const [at, value] of stretches.length > 0 ? edits : []) {
        const changed = Buffer.from(bytes);
        const [start, length] = stretches[at % stretches.length];
        Buffer.from(value).copy(changed.subarray(start, start + length), (at >> 2) % length);
        writeFileSync(join(cwd, 'changed.zip'), changed);
        const unzips = spawnSync('unzip', ['-tqq', 'changed.zip'], { cwd }).status === 0;
        const { reason } = await check(changed).catch((error) => error);
        if (reason !== (unzips ? undefined : 'entry_corrupt')) return false;
        refused += Number(!unzips);
      }
      return true;
    },
    20,
  );
  t.ok(refused > 40, `${refused} were corrupt`);
});
