import { createHash } from 'node:crypto';
import { lstat, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { z } from 'zod';
import { unlessMissing } from '../../../shared/errors.js';
import { lockFolder } from '../../../shared/node/lock.js';
import type { DownloadTarget } from '../../downloads/download.js';
import type { ByteSource } from '../../source.js';
import { fileSource } from '../files/source.js';

const SUFFIXES = { part: '.sluice-part', checkpoint: '.sluice-download.json', lock: '.sluice-lock' };
const MAX_STEM_BYTES = 255 - SUFFIXES.checkpoint.length;

const Checkpoint = z.object({ size: z.string(), sha256: z.string() });

/** The files beside an unfinished download. */
export type Staging = Record<keyof typeof SUFFIXES, string>;

export function isStagingName(name: string): boolean {
  return Object.values(SUFFIXES).some((suffix) => name.toLowerCase().endsWith(suffix));
}

export function stagingOf(out: string): Staging {
  // A name that fits the disk must not fail over our suffix.
  const fits = Buffer.byteLength(basename(out)) <= MAX_STEM_BYTES;
  const stem = fits ? out : join(dirname(out), createHash('sha256').update(basename(out)).digest('hex'));
  return { part: stem + SUFFIXES.part, checkpoint: stem + SUFFIXES.checkpoint, lock: stem + SUFFIXES.lock };
}

export async function discard(staging: Staging): Promise<void> {
  await rm(staging.part, { force: true });
  await rm(staging.checkpoint, { force: true });
}

/** Removes what interrupted downloads of some files have left in a folder. One that is running, or is not ours to remove, stays. */
export async function discardAbandoned(folder: string, isObsolete: (name: string) => boolean): Promise<void> {
  const stems = (await readdir(folder).catch(() => [])).flatMap((name) =>
    Object.values(SUFFIXES).flatMap((suffix) => (name.endsWith(suffix) ? name.slice(0, -suffix.length) : [])),
  );
  for (const stem of new Set(stems.filter(isObsolete))) {
    const staging = stagingOf(join(folder, stem));
    const lock = await lockFolder(staging.lock, (holder) => new Error(holder)).catch(() => undefined);
    if (lock) await Promise.allSettled([discard(staging)]).then(() => lock.release());
  }
}

/** What an earlier run saved of these very bytes, if anything. */
export async function savedStart(staging: Staging, target: DownloadTarget): Promise<ByteSource | undefined> {
  const part = await unlessMissing(lstat(staging.part));
  if (!part?.isFile() || part.size > target.size) return undefined;
  const saved = await readFile(staging.checkpoint, 'utf8')
    .then((text) => Checkpoint.parse(JSON.parse(text)))
    .catch(() => undefined);
  const same = saved?.sha256 === target.sha256 && saved.size === String(target.size);
  return same ? fileSource(staging.part, part) : undefined;
}

/** The checkpoint is not synced: losing it costs only a fresh start. */
export async function startAfresh(staging: Staging, { repository, id, size, sha256 }: DownloadTarget): Promise<void> {
  await discard(staging);
  const checkpoint = { repository, artifactId: id, size: String(size), sha256 };
  await writeFile(staging.checkpoint, `${JSON.stringify(checkpoint)}\n`, { flag: 'wx' });
}
