import { mkdir, readdir } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { unlessMissing } from '../../../shared/errors.js';
import { renameDurably } from '../../../shared/node/files.js';
import { lockFolder } from '../../../shared/node/lock.js';
import { SluiceClientError } from '../../errors.js';
import { explainFullDisk, removeTree } from './disk.js';
import { extract, type ExtractOptions, type Unpacked } from './extract.js';

export type UnpackOptions = Omit<ExtractOptions, 'onExtracted'>;

/** It may be a mount point or someone's working directory, so it cannot be replaced. */
async function unpackInPlace(file: string, folder: string, options: UnpackOptions): Promise<Unpacked> {
  try {
    return await extract(file, folder, options);
  } catch (error) {
    for (const name of await readdir(folder)) await removeTree(join(folder, name));
    throw error;
  }
}

async function unpackBeside(file: string, folder: string, options: UnpackOptions): Promise<Unpacked> {
  const staging = join(dirname(folder), `.${basename(folder).slice(0, 50)}.sluice-part`);
  await mkdir(dirname(folder), { recursive: true });
  const lock = await lockFolder(
    `${staging}.lock`,
    (holder) => new SluiceClientError('file_locked', `${holder} is unpacking into ${folder}.`),
  );
  try {
    await removeTree(staging);
    await mkdir(staging);
    const unpacked = await extract(file, staging, options);
    await renameDurably(staging, folder);
    return unpacked;
  } finally {
    await removeTree(staging).finally(() => lock.release());
  }
}

/** Puts the contents of a package's `package/` into a new or empty folder. A new one appears whole, or not at all. */
export async function unpack(file: string, to: string, options: UnpackOptions = {}): Promise<Unpacked> {
  const folder = resolve(to);
  const names = await unlessMissing(readdir(folder));
  if (names?.length) throw new SluiceClientError('folder_in_use', `${to} is not empty. Unpack into a new folder.`);
  return (names ? unpackInPlace : unpackBeside)(file, folder, options).catch((error: unknown) => {
    throw explainFullDisk(error, to);
  });
}
