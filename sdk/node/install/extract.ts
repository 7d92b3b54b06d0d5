// Small files are written with synchronous calls, in turns of a millisecond: a trip to a thread costs more than each call.
import {
  closeSync,
  fchmodSync,
  fstatSync,
  futimesSync,
  mkdirSync,
  openSync,
  readSync,
  symlinkSync,
  writeFile,
  writeFileSync,
} from 'node:fs';
import { open } from 'node:fs/promises';
import { promisify } from 'node:util';
import { codeOf } from '../../../shared/errors.js';
import { KiB } from '../../../shared/limits.js';
import { checkPackage, openDirectory } from '../../../shared/node/archive/check.js';
import { forEachEntry } from '../../../shared/node/archive/directory.js';
import {
  decodeName,
  type Entry,
  requireUnpackable,
  segmentsOfEntry,
  typeOf,
} from '../../../shared/node/archive/records.js';
import { type ByteSource, ReadWindow } from '../../../shared/node/archive/source.js';
import { corrupt, type Outcome, Unpacker, unpackInBackground } from '../../../shared/node/archive/unpacker.js';
import { isContent } from '../../../shared/packages/entries.js';
import type { PackageIdentity } from '../../../shared/packages/identity.js';
import { quote } from '../../../shared/quote.js';
import { SluiceClientError } from '../../errors.js';
import { fileChanged } from '../../source.js';
import { onDisk, requireSpace } from './disk.js';
import { hasModes, PathRules } from './platforms.js';
import { type Syncs, syncsFor } from './syncs.js';
import { Tasks } from './tasks.js';

const BACKGROUND_FROM_BYTES = 512 * KiB;
const LARGE_FILES_AT_ONCE = 8;
const USUAL_MODE = { file: 0o644, folder: 0o755, link: 0o777 };

/** The errors with which a disk refuses a path itself. */
const REFUSALS = new Map([
  ['EEXIST', 'has the same name on this disk as another entry, as happens where case is ignored'],
  ['ENAMETOOLONG', 'has a path that is too long for this disk'],
  ['EILSEQ', 'has a name that this disk does not allow'],
  ['EINVAL', 'has a name that this disk does not allow'],
  ['EFBIG', 'is larger than this disk allows a file to be'],
]);

/** What has been made of an entry, or of a folder that has none. */
export interface Extracted {
  path: string;
  type: 'file' | 'folder' | 'link';
  mode: number;
  /** A file's SHA-256, or a link's target. */
  content?: string;
}

export interface ExtractOptions {
  signal?: AbortSignal | undefined;
  onProgress?: ((doneBytes: number, totalBytes: number) => void) | undefined;
  onExtracted?: (extracted: Extracted) => void;
}

export interface Unpacked {
  identity: PackageIdentity;
  files: number;
  /** Of all the files. */
  size: number;
}

function unusable(path: string, problem: string): SluiceClientError {
  return new SluiceClientError('unusable_package', `This disk cannot hold the package: ${quote(path)} ${problem}.`);
}

function explained(error: unknown, path: string): unknown {
  const problem = REFUSALS.get(codeOf(error) ?? '');
  return problem === undefined ? error : unusable(path, problem);
}

function hashOf({ name }: Entry, outcome: Outcome): string {
  if ('problem' in outcome) throw corrupt(name, outcome.problem);
  return outcome.sha256;
}

/** Without the bits that would let a package run as its installer. */
/** The owner can always read, or it could not verify the install. */
function modeOf(entry: Entry): number {
  const type = typeOf(entry);
  return (entry.mode & 0o777 || USUAL_MODE[type]) | (type === 'folder' ? 0o500 : 0o400);
}

const append = promisify(writeFile);

interface Tools {
  source: ByteSource;
  unpacker: Unpacker;
  syncs: Syncs;
  onPiece: (bytes: number) => void;
  onExtracted: ExtractOptions['onExtracted'];
}

/** Fills an empty folder. Nothing that exists is ever opened, and links come last, so no write can lead out of it. */
class TreeWriter {
  readonly #folders = new Map([['', USUAL_MODE.folder]]);
  readonly #links: { path: string; target: string }[] = [];
  readonly largeFiles = new Tasks(LARGE_FILES_AT_ONCE);

  constructor(
    private readonly root: string,
    private readonly tools: Tools,
  ) {}

  async add(entry: Entry, segments: string[]): Promise<void> {
    const [path, type] = [segments.join('/'), typeOf(entry)];
    try {
      this.#makeFolder(type === 'folder' ? segments : segments.slice(0, -1));
      if (type === 'folder') this.#folders.set(path, modeOf(entry));
      else if (type === 'link') this.#links.push({ path, target: await this.#readLink(entry) });
      else {
        const writing = this.#writeFile(entry, path, openSync(onDisk(this.root, path), 'wx', 0o600));
        await (entry.size < BACKGROUND_FROM_BYTES ? writing : this.largeFiles.add(writing));
      }
    } catch (error) {
      throw explained(error, path);
    }
  }

  /** A folder gets its mode after those inside it, since that may shut us out. */
  async finish(): Promise<void> {
    const { syncs, onExtracted } = this.tools;
    await this.largeFiles.finish();
    for (const { path, target } of this.#links) {
      try {
        symlinkSync(target.isWellFormed() ? target : Buffer.from(target, 'latin1'), onDisk(this.root, path));
      } catch (error) {
        const isRefused = ['EPERM', 'ENOTSUP'].includes(codeOf(error) ?? '');
        throw isRefused ? unusable(path, 'is a symlink, and none may be made here') : explained(error, path);
      }
      onExtracted?.({ path, type: 'link', mode: USUAL_MODE.link, content: target });
    }
    for (const [path, mode] of [...this.#folders].reverse()) {
      if (path !== '') onExtracted?.({ path, type: 'folder', mode });
      if (!hasModes(process.platform)) continue;
      // Opened first, it can still be synced.
      const fd = openSync(onDisk(this.root, path), 'r');
      try {
        if (path !== '') fchmodSync(fd, mode);
      } finally {
        await syncs.add(fd, 0);
      }
    }
  }

  #makeFolder(segments: string[]): void {
    if (this.#folders.has(segments.join('/'))) return;
    let path = '';
    for (const name of segments) {
      path += (path && '/') + name;
      if (this.#folders.has(path)) continue;
      mkdirSync(onDisk(this.root, path), 0o700);
      this.#folders.set(path, USUAL_MODE.folder);
    }
  }

  async #writeFile(entry: Entry, path: string, fd: number): Promise<void> {
    const { source, unpacker, onPiece, onExtracted } = this.tools;
    function write(piece: Buffer): void {
      writeFileSync(fd, piece);
      onPiece(piece.length);
    }
    const writeInBackground = (piece: Buffer): Promise<void> => append(fd, piece).then(() => onPiece(piece.length));
    try {
      const outcome = await (entry.size < BACKGROUND_FROM_BYTES
        ? unpacker.unpack(entry.localHeader, entry, write)
        : unpackInBackground(source, entry.localHeader, entry, writeInBackground));
      const [content, mode, time] = [hashOf(entry, outcome), modeOf(entry), new Date(entry.modified)];
      if (hasModes(process.platform)) fchmodSync(fd, mode);
      futimesSync(fd, time, time);
      onExtracted?.({ path, type: 'file', mode, content });
    } catch (error) {
      closeSync(fd);
      throw explained(error, path);
    }
    await this.tools.syncs.add(fd, entry.size);
  }

  async #readLink(entry: Entry): Promise<string> {
    const pieces: Buffer[] = [];
    hashOf(
      entry,
      await this.tools.unpacker.unpack(entry.localHeader, entry, (piece) => pieces.push(Buffer.from(piece))),
    );
    return decodeName(Buffer.concat(pieces));
  }
}

async function extractFrom(source: ByteSource, root: string, options: ExtractOptions): Promise<Unpacked> {
  const { signal, onProgress, onExtracted } = options;
  const directory = await openDirectory(new ReadWindow(source, 0));
  const rules = new PathRules(process.platform);
  const total = { entries: 0, files: 0, size: 0 };
  const { identity } = await checkPackage(source, directory, (entry) => {
    const segments = segmentsOfEntry(entry);
    if (!isContent(segments)) return;
    requireUnpackable(entry);
    const problem = rules.problemOf(segments.slice(1));
    if (problem !== undefined) throw unusable(segments.slice(1).join('/'), problem);
    total.entries++;
    if (typeOf(entry) === 'file') [total.files, total.size] = [total.files + 1, total.size + entry.size];
  });
  if (total.entries === 0)
    throw new SluiceClientError('unusable_package', 'The package has nothing in package/, where its content belongs.');
  await requireSpace(root, { bytes: total.size, files: total.entries });

  let doneBytes = 0;
  function onPiece(bytes: number): void {
    signal?.throwIfAborted();
    doneBytes += bytes;
    onProgress?.(doneBytes, total.size);
  }
  const [unpacker, syncs] = [
    new Unpacker(new ReadWindow(source, 64 * KiB), signal),
    await syncsFor(root, total.entries),
  ];
  const writer = new TreeWriter(root, { source, unpacker, syncs, onPiece, onExtracted });
  try {
    await forEachEntry(new ReadWindow(source), directory, (entry) => {
      const segments = segmentsOfEntry(entry);
      return isContent(segments) ? writer.add(entry, segments.slice(1)) : undefined;
    });
    await writer.finish();
  } catch (error) {
    await Promise.allSettled([writer.largeFiles.finish()]).then(() => Promise.allSettled([syncs.finish()]));
    throw error;
  } finally {
    unpacker.close();
  }
  await syncs.finish();
  return { identity, files: total.files, size: total.size };
}

/** Checks a package as the server does, and puts the contents of its `package/` into an empty folder, synced. */
export async function extract(file: string, root: string, options: ExtractOptions): Promise<Unpacked> {
  const handle = await open(file);
  try {
    const seen = await handle.stat();
    if (!seen.isFile()) throw new SluiceClientError('invalid_argument', `${file} is not a regular file.`);
    function read(target: Uint8Array, position: number): Promise<void> {
      const isWhole = readSync(handle.fd, target, 0, target.length, position) === target.length;
      // The names are read again when they are created, and must be the ones that were checked.
      return isWhole && fstatSync(handle.fd).mtimeMs === seen.mtimeMs
        ? Promise.resolve()
        : Promise.reject(fileChanged(file));
    }
    return await extractFrom({ size: seen.size, read }, root, options);
  } finally {
    await handle.close();
  }
}
