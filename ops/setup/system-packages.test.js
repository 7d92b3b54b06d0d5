import { existsSync } from 'node:fs';
import { readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { launch } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { findProgram } from './system-packages.js';

const MODULE = new URL('system-packages.js', import.meta.url);

/** Asks for aria2c on a PATH whose apt-get records its calls and then runs `onInstall`. */
async function install({ onInstall = ': >"$PATH/aria2c"', answer, present = [] }) {
  const bin = scratchDirectory();
  const script = (name, text) => writeFile(join(bin, name), `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  await script('apt-get', `echo "$*" >>"$PATH/calls"; [ "$1" = update ] || { ${onInstall}; }`);
  await script('sudo', '[ "$1" = -n ] && shift; exec "$@"');
  for (const name of present) await script(name, '');
  await symlink(findProgram('env'), join(bin, 'env'));

  const code = `process.stdin.isTTY = ${answer !== undefined};
    await (await import(${JSON.stringify(MODULE)})).installPrograms(['aria2c']);`;
  const child = launch(process.execPath, ['--input-type=module', '-e', code], { env: { PATH: bin }, stdio: 'pipe' });
  child.stdin.end(answer);
  const status = await child.exited;
  const calls = existsSync(join(bin, 'calls')) ? await readFile(join(bin, 'calls'), 'utf8') : '';
  return { status, stderr: child.output.stderr, calls };
}

const INSTALLED = 'update\ninstall -y --no-install-recommends aria2\n';

t.test('installs what is missing, and nothing else', async (t) => {
  t.has(await install({}), { status: 0, calls: INSTALLED });
  t.same(await install({ present: ['aria2c'] }), { status: 0, stderr: '', calls: '' });
});

t.test('on a terminal it asks first', async (t) => {
  t.has(await install({ answer: 'y\n' }), { status: 0, calls: INSTALLED });
  for (const answer of ['n\n', '']) {
    const refused = await install({ answer });
    t.has(refused, { status: 1, calls: '' });
    t.match(refused.stderr, /lacks aria2c\. Install with apt-get[^]*Error: Nothing was installed/);
  }
});

t.test('an install that fails, or does not help, is an error', async (t) => {
  t.match(await install({ onInstall: 'exit 100' }), { status: 1, stderr: /as root, then try again:\n {2}apt-get/ });
  t.match(await install({ onInstall: 'true' }), { status: 1, stderr: /did not provide aria2c/ });
});
