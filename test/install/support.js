import { cp } from 'node:fs/promises';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { runToEnd } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';

const ROOT = fileURLToPath(new URL('../../', import.meta.url));

export const SET_UP_TIMEOUT_MS = 600_000;

/** Runs a command that must succeed, and returns its output. */
export async function run(cwd, program, ...args) {
  const result = await runToEnd(program, args, { cwd });
  if (result.status !== 0) throw new Error(`${program} ${args.join(' ')} failed:\n${result.stdout}${result.stderr}`);
  return result;
}

/** A new git repository that holds this checkout as it is now, and nothing that git ignores. */
export async function freshClone() {
  const clone = scratchDirectory();
  const { stdout } = await run(ROOT, 'git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard');
  for (const path of stdout.split('\0')) {
    if (path && existsSync(join(ROOT, path))) await cp(join(ROOT, path), join(clone, path));
  }
  await run(clone, 'git', 'init');
  await run(clone, 'git', 'add', '--all');
  const settings = ['user.name=test', 'user.email=test@example.com', 'commit.gpgsign=false'];
  await run(clone, 'git', ...settings.flatMap((setting) => ['-c', setting]), 'commit', '--message=Snapshot');
  return clone;
}
