import { createHash, randomUUID } from 'node:crypto';
import { type FileHandle, lstat, open, realpath, rename, rm, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, join, sep } from 'node:path';
import { codeOf, SluiceError, unlessMissing } from '../../../shared/errors.js';
import { isDefaultName, type PackageIdentity } from '../../../shared/packages/identity.js';
import { checkNotVirtual, MANIFEST_NAME } from '../../../shared/packages/manifest.js';
import { quote } from '../../../shared/quote.js';
import { MODE } from '../../../shared/packages/zip-format.js';
import { addContent, FIXED_TIME } from './content.js';
import { Deflater } from './deflate.js';
import { type FilterOptions, PackFilter } from './filter.js';
import { composeManifest, type IdentityOverrides } from './manifest.js';
import { Tree } from './tree.js';
import { readBlocks, ZipWriter } from './writer.js';

/** `group`, `name` and `version` replace those in `upack.json`. With no such file, the last two are required. */
export interface PackOptions extends IdentityOverrides, FilterOptions {
  /** A file, or a folder that exists. The default is `NAME-VERSION.upack` in the current folder. */
  out?: string | undefined;
  /** Replaces an existing file, which is otherwise an error with the code `EEXIST`. */
  force?: boolean | undefined;
  /** What to do with a symlink that is absolute or leads out of the folder. By default it is refused. */
  outsideLinks?: 'follow' | 'skip' | undefined;
  /** No entry gets a later time, or write permission for others than its owner. The default is `SOURCE_DATE_EPOCH`. */
  sourceDate?: Date | undefined;
  /** The real path of a file that is never packed, such as the one that the package will be copied into. */
  skipFile?: string | undefined;
  signal?: AbortSignal | undefined;
  /** Told the bytes of content read so far. */
  onProgress?: ((bytes: number) => void) | undefined;
}

export interface PackResult {
  file: string;
  identity: PackageIdentity;
  /** The files and symlinks under `package/`. */
  files: number;
  size: number;
  sha256: string;
  /** For the user's eyes: what was left out, patterns that had no effect, and names that Windows cannot hold. */
  notes: string[];
}

const TEMPORARY = '.sluice-pack-';

/**
 * Makes a package of a folder: its `upack.json` at the root, and the rest under `package/`. Version control data
 * stays out, and a `.env` file is refused until it is included or excluded. What a server would refuse is refused here
 * with the same `SluiceError`. The file appears only once it is complete.
 */
export async function pack(directory: string, options: PackOptions = {}): Promise<PackResult> {
  const { signal, onProgress, outsideLinks, sourceDate = sourceDateEpoch(), force = false } = options;
  const filter = new PackFilter(directory, options);
  const manifest = await composeManifest(directory, options);
  const { identity } = manifest;
  const file = await outputPath(options.out ?? '.', identity);
  if (!force && (await unlessMissing(lstat(file))) !== undefined) throw alreadyExists(file);

  const outputFolder = await realpath(dirname(file));
  const isOutput = (folder: string, name: string): boolean =>
    (options.skipFile !== undefined && join(folder, name) === options.skipFile) ||
    (folder === outputFolder &&
      (name === basename(file) || name.startsWith(TEMPORARY) || isDefaultName(name, identity)));
  const tree = new Tree({ filter, isOutput, outsideLinks });
  const temporary = join(outputFolder, TEMPORARY + randomUUID());
  const deflater = new Deflater();

  return withTemporary(temporary, (archive) =>
    withTemporary(`${temporary}-directory`, async (spool) => {
      const zip = new ZipWriter(archive, spool, deflater);
      const manifestEntry = { name: MANIFEST_NAME, mode: MODE.file | 0o644, modified: FIXED_TIME };
      await zip.addStored(manifestEntry, Buffer.from(manifest.json));
      const files = await addContent(zip, tree.items(await realpath(directory)), { signal, onProgress, sourceDate });
      if (files === 0) checkNotVirtual(manifest);
      const size = await zip.finish();
      const [sha256] = await Promise.all([sha256Of(archive, signal), archive.sync()]);
      await archive.close();
      if (!force) await claim(file);
      await rename(temporary, file);
      return { file, identity, files, size, sha256, notes: [...filter.notes, ...tree.notes] };
    }),
  ).finally(() => deflater.close());
}

/** The convention of reproducible builds. */
function sourceDateEpoch(): Date | undefined {
  const text = process.env.SOURCE_DATE_EPOCH?.trim();
  if (!text) return undefined;
  if (/^\d{1,11}$/.test(text)) return new Date(Number(text) * 1000);
  throw new SluiceError(
    'invalid_request',
    `SOURCE_DATE_EPOCH is ${quote(text)}, and must be the whole seconds since 1970.`,
  );
}

async function outputPath(out: string, { name, version }: PackageIdentity): Promise<string> {
  const meansFolder = out.endsWith('/') || out.endsWith(sep);
  const stats = await (meansFolder ? stat(out) : unlessMissing(stat(out)));
  if (stats?.isDirectory()) return join(out, `${name}-${version}.upack`);
  // A rename would put the package in place of a device or a pipe, not write to it.
  if (stats?.isFile() === false) throw new Error(`${quote(out)} is neither a file nor a folder.`);
  return out;
}

async function withTemporary<Result>(path: string, use: (file: FileHandle) => Promise<Result>): Promise<Result> {
  const file = await open(path, 'wx+');
  try {
    return await use(file);
  } finally {
    await file.close();
    await rm(path, { force: true });
  }
}

async function sha256Of(file: FileHandle, signal: AbortSignal | undefined): Promise<string> {
  const hash = createHash('sha256');
  for await (const block of readBlocks(file)) {
    signal?.throwIfAborted();
    hash.update(block);
  }
  return hash.digest('hex');
}

/** A rename replaces silently, so the name is first taken in a way that fails if it was taken while packing. */
async function claim(file: string): Promise<void> {
  await writeFile(file, '', { flag: 'wx' }).catch((error: unknown) => {
    throw codeOf(error) === 'EEXIST' ? alreadyExists(file) : error;
  });
}

function alreadyExists(file: string): Error {
  return Object.assign(new Error(`${quote(file)} already exists. Use --force to replace it.`), { code: 'EEXIST' });
}
