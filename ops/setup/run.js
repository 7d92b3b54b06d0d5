import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../../', import.meta.url));

/** Runs a step in the checkout. Its output goes to stderr, since stdout belongs to the command that follows. */
export function run([program, ...args]) {
  console.error(`> ${[program, ...args].join(' ')}`);
  const { status, error } = spawnSync(program, args, { cwd: ROOT, stdio: ['inherit', 2, 2] });
  if (status !== 0) throw new Error(error?.message ?? `That command failed: ${[program, ...args].join(' ')}`);
}
