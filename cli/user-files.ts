import { randomUUID } from 'node:crypto';
import { mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, isAbsolute, join } from 'node:path';
import type { Environment } from '../shared/node/variables.js';

const PLACES = {
  profiles: { variable: 'XDG_CONFIG_HOME', windows: 'APPDATA', home: '.config' },
  imports: { variable: 'XDG_STATE_HOME', windows: 'LOCALAPPDATA', home: '.local/state' },
  uploads: { variable: 'XDG_STATE_HOME', windows: 'LOCALAPPDATA', home: '.local/state' },
};

/** Where this user's profiles, journals of imports or checkpoints of uploads are kept. */
export function userDirectory(what: keyof typeof PLACES, env: Environment): string {
  const { variable, windows, home } = PLACES[what];
  const chosen = [env[variable], process.platform === 'win32' && env[windows]].find((path) => path && isAbsolute(path));
  return join(typeof chosen === 'string' ? chosen : join(homedir(), home), 'sluice', what);
}

/** Replaces `path` in one step, with a file that only its owner can read. */
export async function writePrivateJson(path: string, value: unknown): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const staged = `${path}.${randomUUID()}`;
  try {
    await writeFile(staged, `${JSON.stringify(value, null, 2)}\n`, { flag: 'wx', mode: 0o600, flush: true });
    await rename(staged, path);
  } catch (error) {
    await rm(staged, { force: true });
    throw error;
  }
}
