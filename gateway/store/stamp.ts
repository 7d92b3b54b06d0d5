import { mkdir, open, readFile, rename } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { codeOf } from '../../shared/errors.js';

const STAMP_FILE = 'sluice-store.txt';
const STAMP = /^sluice-store 1 ([0-9a-f-]{36})\s*$/;

export async function syncDirectory(path: string): Promise<void> {
  const directory = await open(path, 'r');
  try {
    await directory.sync();
  } finally {
    await directory.close();
  }
}

/** The id of the installation that a store belongs to. A directory that is no store has none. */
export async function readStamp(directory: string): Promise<string | undefined> {
  const path = join(directory, STAMP_FILE);
  let text: string;
  try {
    text = await readFile(path, 'utf8');
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
  const id = STAMP.exec(text)?.[1];
  if (id === undefined) throw new Error(`${path} is damaged, or comes from a later release of Sluice.`);
  return id;
}

export async function stampStore(directory: string, installationId: string): Promise<void> {
  await mkdir(directory, { recursive: true, mode: 0o700 });
  const draft = join(directory, `${STAMP_FILE}.new`);
  const file = await open(draft, 'w', 0o600);
  try {
    await file.writeFile(`sluice-store 1 ${installationId}\n`);
    await file.sync();
  } finally {
    await file.close();
  }
  await rename(draft, join(directory, STAMP_FILE));
  await syncDirectory(directory);
  await syncDirectory(dirname(directory));
}
