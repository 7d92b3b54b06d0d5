import { readFileSync } from 'node:fs';
import { runToEnd } from './processes.js';

export const MAX_RSS_MIB = 200;

/** Runs a shell script with `env`, and gives its output. */
export async function shell(script, env = {}, cwd = undefined) {
  const { status, stdout, stderr } = await runToEnd('bash', ['-eo', 'pipefail', '-c', script], { env, cwd });
  if (status !== 0) throw new Error(`${script} ended with ${status}:\n${stderr}`);
  return stdout.trim();
}

export async function hashOfFile(file) {
  return (await shell('openssl sha256 -r < "$FILE"', { FILE: file })).slice(0, 64);
}

/** Writes a file in which no block repeats, so that a misplaced one changes its hash. Gives that hash. */
export async function writeNoise(file, size) {
  await shell('head -c "$SIZE" /dev/zero | openssl enc -aes-128-ctr -K 00 -iv 00 2>/dev/null > "$FILE"', {
    FILE: file,
    SIZE: size,
  });
  return hashOfFile(file);
}

/** The most memory that a process has held, from Linux's /proc. */
export function peakRssMiB(pid) {
  return Math.round(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1] / 1024);
}
