import { chmod, open, rename, rm, writeFile } from 'node:fs/promises';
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

/** A crash leaves either the old file or the whole new one. */
export async function writeDurably(path: string, text: string, mode: number): Promise<void> {
  const staged = `${path}.new`;
  await rm(staged, { force: true });
  await writeFile(staged, text, { flag: 'wx', mode, flush: true });
  // The umask must not shut out those whom the mode lets in.
  if (mode & 0o077) await chmod(staged, mode);
  await renameDurably(staged, path);
}

/** Writes a file that only its owner can read. */
export function writeSecretFile(path: string, text: string): Promise<void> {
  return writeDurably(path, text, 0o600);
}
