import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess } from '#test/http.js';
import { scratchDirectory } from '#test/scratch.js';
import { upack } from '#test/zip.js';
import { lockFolder } from '#shared/node/lock.js';

const SLUICE = fileURLToPath(import.meta.resolve('#cli/sluice.cjs'));
const { url, token, admin } = await startCluster(t);
const me = shell({ SLUICE_BASE_URL: url, SLUICE_TOKEN: token });

t.test('pack writes to stdout, a pipe or a device as a shell user expects', async (t) => {
  const cwd = scratchDirectory();
  fs.writeFileSync(join(cwd, 'a'), 'x');
  const env = { ...process.env, NODE: process.execPath, SLUICE };
  const bash = (script) =>
    execFileSync(
      'bash',
      ['-eo', 'pipefail', '-c', `pack() { "$NODE" "$SLUICE" pack . --name app --version 1.0.0 "$@"; }; ${script}`],
      { cwd, env, encoding: 'utf8' },
    );
  const piped = bash('pack -o - | sha256sum');
  t.equal(bash('{ pack -o >(sha256sum >&3) >/dev/null; } 3>&1 | cat'), piped);
  t.match(bash('pack -o /dev/null'), 'Packed app@1.0.0 as /dev/null');
  t.equal(bash('pack -o - > copy.zip; sha256sum < copy.zip'), piped, 'the file that it is sent to is not packed');
  t.same(fs.readdirSync(cwd), ['a', 'copy.zip']);
});

t.test('get writes into a pipe or a device', async (t) => {
  await admin.put('/api/v1/repositories/releases/raw/file', 'text');
  const pipe = join(scratchDirectory(), 'pipe');
  execFileSync('mkfifo', [pipe]);
  const [text, result] = await Promise.all([
    fs.promises.readFile(pipe, 'utf8'),
    me.run(['get', 'releases/file', pipe]),
  ]);
  t.same([text, result.status], ['text', 0]);
  t.has(await me.run(['get', 'releases/file', '/dev/null']), { status: 0, stdout: '' });
  t.has(await me.run(['get', 'releases/file', '/dev/stdout']), { status: 0, stdout: 'text' });
});

t.test('fetch removes what it left of versions that are no longer chosen, but not a running download', async (t) => {
  const [{ R, name }, out] = [await admin.repository(), scratchDirectory()];
  expectSuccess(await admin.put(`${R}/packages/content`, upack({ name: 'app', version: '3.0.0' })));
  const spared = ['app-2.0.0.upack.sluice-part', 'app-web-1.0.0.upack.sluice-part'];
  const left = ['app-1.0.0.upack.sluice-part', 'app-1.0.0.upack.sluice-download.json'];
  for (const file of [...spared, ...left]) fs.writeFileSync(join(out, file), 'x');
  fs.mkdirSync(join(out, 'app-1.0.0.upack.sluice-lock'));
  const lock = await lockFolder(join(out, 'app-2.0.0.upack.sluice-lock'), Error);
  await me.json(['fetch', name, 'app@3.0.0', out]);
  t.ok(fs.existsSync(join(out, left[0])), 'a version that is named replaces no other');
  await me.json(['fetch', name, 'app', out]);
  await lock.release();
  t.same(fs.readdirSync(out), [...spared, 'app-3.0.0.upack'].sort());
});

t.test('put says when only links match, and a command with no server names SLUICE_DATA', async (t) => {
  const folder = scratchDirectory();
  fs.symlinkSync('lib.so.1', join(folder, 'lib.so'));
  t.match(await me.run(['put', join(folder, '*.so'), 'releases/lib/']), { status: 3, stderr: 'lib.so is a link' });
  t.match(await shell().run(['ls']), { status: 2, stderr: 'SLUICE_DATA' });
});
