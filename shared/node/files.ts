import { open, rename, rm, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';

/** Windows cannot do this, and journals the names by itself. */
export async function syncDirectory(path: string): Promise<void> {
  if (process.platform === 'win32') return;
  const directory = await open(path, 'r');
  await directory.sync().finally(() => directory.close());
}

/** A rename that a power loss cannot undo. */
export async function renameDurably(from: string, to: string): Promise<void> {
  await rename(from, to);
  await syncDirectory(dirname(to));
}

/** Writes a file that only its owner can read. A crash leaves either the old file or the whole new one. */
export async function writeSecretFile(path: string, text: string): Promise<void> {
  const staged = `${path}.new`;
  await rm(staged, { force: true });
  await writeFile(staged, text, { flag: 'wx', mode: 0o600, flush: true });
  await renameDurably(staged, path);
}
