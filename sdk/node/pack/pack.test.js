import { execFileSync } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import t from 'tap';
import { checkPackage } from '#shared/node/archive/check.js';
import { directoryRecord, endRecords, localHeader } from '#sdk/node/pack/records.js';
import { ZipWriter } from '#sdk/node/pack/writer.js';
import { pack } from '#sdk/node/pack/pack.js';
import { GiB, MiB } from '#shared/limits.js';
import { scratchDirectory } from '#test/scratch.js';
import { sourceOf } from '#test/zip.js';

const IDENTITY = { group: '', name: 'app', version: '1.0.0' };
const MANIFEST = '{"name":"app","version":"1.0.0"}';

/** A new folder. A name that ends in "/" is a folder, and `{link}` is a symlink. */
function folder(files = {}) {
  const root = scratchDirectory();
  for (const [name, content] of Object.entries(files)) {
    const path = join(root, name);
    fs.mkdirSync(name.endsWith('/') ? path : dirname(path), { recursive: true });
    if (typeof content.link === 'string') fs.symlinkSync(content.link, path);
    else if (!name.endsWith('/')) fs.writeFileSync(path, content);
  }
  return root;
}

const project = (files) => folder({ 'upack.json': MANIFEST, ...files });
const packed = (directory, options) => pack(directory, { out: folder(), ...options });
const checked = ({ file }) => checkPackage(sourceOf(fs.readFileSync(file)));
const unzip = (...args) =>
  execFileSync('unzip', args, { encoding: 'utf8', env: { ...process.env, LC_ALL: 'C.UTF-8' } });
const namesIn = ({ file }) => unzip('-Z1', file).trim().split('\n');
const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');

function describeTree(root) {
  return fs.readdirSync(root).map((name) => {
    const path = join(root, name);
    const stats = fs.lstatSync(path);
    if (stats.isSymbolicLink()) return { name, link: fs.readlinkSync(path) };
    const content = stats.isDirectory() ? describeTree(path) : sha256(fs.readFileSync(path));
    return { name, mode: stats.mode, content };
  });
}

t.test('unzip gives back the tree that was packed, and the server accepts it', async (t) => {
  const mixed = Buffer.concat([randomBytes(MiB), Buffer.alloc(MiB, 'text '), randomBytes(7)]);
  const directory = folder({
    'bin/run': '#!/bin/sh\n',
    'bin/link': { link: '../lib/отчёт 1.txt' },
    'lib/отчёт 1.txt': 'text',
    'lib/upack.json': 'content',
    latest: { link: 'lib' },
    dangling: { link: 'nothing' },
    'empty/': '',
    '.zero': '',
    mixed,
    block: Buffer.alloc(MiB),
  });
  fs.chmodSync(join(directory, 'bin/run'), 0o755);
  fs.utimesSync(join(directory, 'bin/run'), 1_600_000_001, 1_600_000_001);
  fs.utimesSync(join(directory, '.zero'), 0, 0);
  const progress = [];
  const result = await packed(directory, { ...IDENTITY, onProgress: (bytes) => progress.push(bytes) });

  const bytes = fs.readFileSync(result.file);
  t.hasStrict(result, { identity: IDENTITY, files: 9, size: bytes.length, sha256: sha256(bytes) });
  t.ok(result.size < 1.3 * MiB, 'what can be compressed is');
  t.equal(progress.at(-1), mixed.length + MiB + 21);
  t.strictSame(fs.readdirSync(dirname(result.file)), ['app-1.0.0.upack']);
  t.strictSame((await checked(result)).identity, IDENTITY);

  const target = folder();
  unzip('-q', result.file, '-d', target);
  t.strictSame(describeTree(join(target, 'package')), describeTree(directory));
  t.equal(fs.statSync(join(target, 'package/bin/run')).mtimeMs, 1_600_000_001_000);
});

t.test('options override the identity, and the rest of the manifest is packed as strict UTF-8', async (t) => {
  const saved = Buffer.from(
    '\ufeff{ // ours\r\n"name": "app", "version": "$VERSION", "id": 12345678901234567890, }',
    'utf16le',
  );
  const { file, identity } = await packed(folder({ 'upack.json': saved }), { version: '2.0.0', group: 'Acme' });
  t.strictSame(identity, { group: 'Acme', name: 'app', version: '2.0.0' });
  t.equal(
    unzip('-p', file, 'upack.json').replaceAll(' ', ''),
    '{"name":"app","version":"2.0.0","id":12345678901234567890,"group":"Acme"}',
  );
});

t.test('a folder that is laid out as a package is not nested again', async (t) => {
  const flat = ['upack.json', 'package/a'];
  t.strictSame(namesIn(await packed(project({ a: 'x' }))), flat);
  t.strictSame(namesIn(await packed(project({ 'package/a': 'x' }))), flat);
  t.strictSame(namesIn(await packed(project({ 'package/a': 'x', '.DS_Store': 'x' }))), flat);
  const nested = namesIn(await packed(project({ 'package/a': 'x', b: 'x' })));
  t.strictSame(nested, ['upack.json', 'package/b', 'package/package/a']);
  t.strictSame(namesIn(await packed(project({ package: 'a file' }))), ['upack.json', 'package/package']);
});

t.test('its own output is never packed, so packing again gives the same bytes', async (t) => {
  const cwd = process.cwd();
  t.teardown(() => process.chdir(cwd));
  process.chdir(project({ 'package/a': 'x', 'app-0.9.0.upack': 'earlier', '.sluice-pack-1': 'left by a kill' }));
  const first = await pack('.', {});
  t.equal(first.file, 'app-1.0.0.upack');
  t.strictSame(namesIn(first), ['upack.json', 'package/a']);
  t.equal((await pack('.', { force: true })).sha256, first.sha256);

  const directory = project({ 'out/other-1.0.0.upack': 'content', 'out/x.zip': 'earlier' });
  const out = join(folder({ alias: { link: directory } }), 'alias/out/x.zip');
  const second = await pack(directory, { out, force: true });
  t.strictSame(namesIn(second).slice(1), ['package/out/other-1.0.0.upack']);
});

t.test('an existing file is replaced only with force, also one that appears while packing', async (t) => {
  const directory = project({ a: 'x' });
  const out = join(folder(), 'taken');
  await t.rejects(pack(directory, { out, onProgress: () => fs.writeFileSync(out, 'theirs') }), { code: 'EEXIST' });
  await t.rejects(pack(directory, { out }), { code: 'EEXIST', message: /taken" already exists/ });
  t.equal(fs.readFileSync(out, 'utf8'), 'theirs');
  t.strictSame((await checked(await pack(directory, { out, force: true }))).identity, IDENTITY);
  t.strictSame(fs.readdirSync(dirname(out)), ['taken']);
});

t.test('a refusal names its cause and leaves nothing behind', async (t) => {
  const withPipe = project();
  execFileSync('mkfifo', [join(withPipe, 'pipe')]);
  const changing = project({ log: Buffer.alloc(2 * MiB) });
  const stop = new AbortController();
  const out = folder();
  for (const [directory, options, expected] of [
    [folder(), { name: 'app' }, { reason: 'manifest_missing', message: /give a name and a version/ }],
    [folder({ 'UPack.json': MANIFEST }), IDENTITY, { reason: 'manifest_missing', message: /Rename "UPack.json"/ }],
    [project({ 'upack.json': '{"name"' }), {}, { reason: 'manifest_invalid', message: /line 1, column 8/ }],
    [project({ 'upack.json': MANIFEST.padEnd(2 * MiB) }), {}, { reason: 'limit_exceeded' }],
    [project({ 'upack.json': MANIFEST.replace('}', ',"contents":[]}') }), {}, { message: /Virtual/ }],
    [project(), { version: '1.0' }, { reason: 'invalid_request', message: /version "1.0" must be three numbers/ }],
    [project({ l: { link: '../x' } }), {}, { reason: 'unsafe_path', message: /"package\/l" .* outside/ }],
    [project({ l: { link: '/usr/bin' } }), {}, { reason: 'unsafe_path', message: /"package\/l" .* absolute/ }],
    [project({ a: { link: 'z/..' }, z: { link: '.' } }), {}, { reason: 'unsafe_path', message: /symlink "z"/ }],
    [project({ 'a\\b': 'x' }), {}, { reason: 'unsafe_path', message: /backslash/ }],
    [project({ 'c:d': 'x' }), {}, { reason: 'unsafe_path', message: /"package\/c:d"/ }],
    [withPipe, {}, { reason: 'unsafe_path', message: /"package\/pipe" is not a file/ }],
    [project(), { out: join(withPipe, 'pipe'), force: true }, { message: /neither a file nor a folder/ }],
    [project(), { out: join(out, 'missing/') }, { code: 'ENOENT', message: /missing/ }],
    [changing, { onProgress: () => fs.truncateSync(join(changing, 'log'), MiB) }, { message: /log" changed while/ }],
    [project({ a: 'x' }), { signal: stop.signal, onProgress: () => stop.abort() }, { name: 'AbortError' }],
  ]) {
    await t.rejects(
      pack(directory, { out, ...options }),
      expected,
      String(expected.message ?? Object.values(expected)),
    );
  }
  t.strictSame(fs.readdirSync(out), []);
});

t.test('a folder has an entry only if it needs one', async (t) => {
  const directory = project({ 'full/a': 'x', 'private/a': 'x', 'outer/empty/': '', 'ignored/a.map': 'x' });
  fs.chmodSync(join(directory, 'private'), 0o700);
  const folders = namesIn(await packed(directory, { exclude: ['*.map'] })).filter((name) => name.endsWith('/'));
  t.strictSame(folders, ['package/ignored/', 'package/outer/empty/', 'package/private/']);
  t.strictSame(namesIn(await packed(project())), ['upack.json', 'package/']);
});

t.test('the time zone changes no byte, nor with a source date does a fresh checkout', async (t) => {
  const { env } = process;
  t.teardown(() => ['TZ', 'SOURCE_DATE_EPOCH'].forEach((name) => delete env[name]));
  const [first, second] = [project({ 'lib/a': 'x' }), project({ 'lib/a': 'x' })];
  fs.utimesSync(join(second, 'lib/a'), 1_700_000_000, 1_700_000_000);
  fs.chmodSync(join(second, 'lib/a'), 0o664);
  const hashOf = async (directory, TZ) => Object.assign(env, { TZ }) && (await packed(directory)).sha256;
  t.equal(await hashOf(first, 'UTC'), await hashOf(first, 'Asia/Tokyo'));
  t.not(await hashOf(first, 'UTC'), await hashOf(second, 'UTC'));
  env.SOURCE_DATE_EPOCH = '1600000000';
  t.equal(await hashOf(first, 'UTC'), await hashOf(second, 'Asia/Tokyo'));
  env.SOURCE_DATE_EPOCH = '2024-01-05';
  await t.rejects(packed(first), { message: /SOURCE_DATE_EPOCH is "2024-01-05"/ });
});

t.test('symlinks that lead outside can be followed or skipped, and the others stay links', async (t) => {
  const system = folder({
    python3: 'binary',
    secret: 'beside',
    'lib/os.py': 'os',
    'lib/near': { link: 'os.py' },
    'lib/far': { link: '../secret' },
  });
  const venv = project({
    'bin/python3': { link: join(system, 'python3') },
    'bin/python': { link: 'python3' },
    'only/lib': { link: join(system, 'lib') },
  });
  await t.rejects(packed(venv), { message: /--outside-links follow/ });
  const skipped = await packed(venv, { outsideLinks: 'skip' });
  t.strictSame(namesIn(skipped), ['upack.json', 'package/bin/python', 'package/only/']);
  t.strictSame(skipped.notes, ['Left out symlinks that lead outside: "package/bin/python3", and 1 more.']);

  const [followed, target] = [await packed(venv, { outsideLinks: 'follow' }), folder()];
  await checked(followed);
  unzip('-q', followed.file, '-d', target);
  const expected = folder({
    'bin/python3': 'binary',
    'bin/python': { link: 'python3' },
    'only/lib/os.py': 'os',
    'only/lib/near': { link: 'os.py' },
    'only/lib/far': 'beside',
  });
  t.strictSame(describeTree(join(target, 'package')), describeTree(expected));
  t.notMatch(namesIn(await packed(venv, { outsideLinks: 'follow', exclude: ['lib/'] })).join(), 'os.py');
  for (const [link, message] of [
    ['..', /holds the link itself/],
    ['/', /holds the link itself/],
    ['../nothing', /does not exist/],
  ])
    await t.rejects(packed(project({ l: { link } }), { outsideLinks: 'follow' }), { message }, link);
});

t.test('a name that Windows cannot hold gets a note', async (t) => {
  for (const [names, cause] of [
    [['aux.txt'], /Windows: "package\/aux.txt" means a device/],
    [['a?b', 'dot.'], /"package\/a\?b" holds one of .*, and 1 more/],
    [['d/README', 'd/Readme'], /"package\/d\/Readme" is the same name there as "README"/],
  ])
    t.match((await packed(project(Object.fromEntries(names.map((name) => [name, 'x']))))).notes, [cause]);
  t.strictSame((await packed(project({ 'a/README': 'x', 'b/Readme': 'x', auxiliary: 'x' }))).notes, []);
});

t.test('an insertion into a large file leaves most of the compressed bytes as they were', async (t) => {
  const lines = Array.from({ length: 200_000 }, (_, n) => `${n} ${sha256(String(n >> 2))}\n`);
  const archives = [];
  for (const data of [lines.join(''), lines.toSpliced(1000, 0, 'a new line\n').join('')]) {
    const { file } = await packed(project({ data }));
    t.equal(sha256(execFileSync('unzip', ['-p', file, 'package/data'], { maxBuffer: 32 * MiB })), sha256(data));
    archives.push(fs.readFileSync(file));
  }
  const [before, after] = archives;
  t.ok(after.includes(before.subarray(Math.round(before.length / 10), -1000)));
});

t.test('sizes and offsets past 4 GiB are written as ZIP64', async (t) => {
  const stored = { mode: 0o100644, modified: new Date(), method: 0, crc: 0 };
  const large = { ...stored, name: 'large', offset: 0, size: 2 ** 32 + 1, storedSize: 2 ** 32 + 1 };
  const offset = localHeader(large).length + large.size;
  const last = { ...stored, name: 'last', offset, size: 0, storedSize: 0 };
  const directory = Buffer.concat([large, last].map(directoryRecord));
  const tail = [localHeader(last), directory, endRecords(2, directory.length, offset + localHeader(last).length)];

  const sparse = join(folder(), 'sparse.zip');
  const descriptor = fs.openSync(sparse, 'w');
  fs.writevSync(descriptor, [localHeader(large)], 0);
  fs.writevSync(descriptor, tail, offset);
  fs.closeSync(descriptor);
  t.match(unzip('-l', sparse), new RegExp(`${4 * GiB + 1} .* large\n +0 .* last`));
  t.match(unzip('-t', sparse, 'last'), /last +OK/);
});

t.test('more than 65,535 entries are counted in ZIP64', async (t) => {
  const file = join(folder(), 'many.zip');
  const [archive, spool] = await Promise.all([file, `${file}.spool`].map((path) => fs.promises.open(path, 'w+')));
  const writer = new ZipWriter(archive, spool);
  const add = (name, text) => writer.addStored({ name, mode: 0o100644, modified: new Date() }, Buffer.from(text));
  for (let i = 0; i < 65_536; i++) await add(`package/${i}`, '');
  await add('upack.json', MANIFEST);
  await writer.finish();
  await Promise.all([archive.close(), spool.close()]);
  t.match(unzip('-Zt', file), /^65537 files/);
  t.strictSame((await checked({ file })).identity, IDENTITY);
});
