// Files are written with synchronous calls, in turns of a millisecond: a trip to a thread costs more than each call.
// Only the syncs go to threads, so that many wait for the disk together.
import {
  closeSync,
  fchmodSync,
  fstatSync,
  fsync,
  futimesSync,
  mkdirSync,
  openSync,
  readSync,
  symlinkSync,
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
import { corrupt, Unpacker } from '../../../shared/node/archive/unpacker.js';
import { isContent } from '../../../shared/packages/entries.js';
import type { PackageIdentity } from '../../../shared/packages/identity.js';
import { quote } from '../../../shared/quote.js';
import { SluiceClientError } from '../../errors.js';
import { fileChanged } from '../../source.js';
import { onDisk, requireSpace } from './disk.js';
import { hasModes, PathRules } from './platforms.js';

const OPEN_FILES = 128;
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

/** Without the bits that would let a package run as its installer. */
function modeOf(entry: Entry): number {
  return entry.mode & 0o777 || USUAL_MODE[typeOf(entry)];
}

/** Syncs and closes descriptors in the background. */
class Syncs {
  readonly #running: Promise<void>[] = [];
  readonly #failures: unknown[] = [];

  add(fd: number): Promise<void> | undefined {
    const syncing = promisify(fsync)(fd).finally(() => closeSync(fd));
    this.#running.push(syncing.catch((error: unknown) => void this.#failures.push(error)));
    return this.#running.length < OPEN_FILES ? undefined : this.#running.shift();
  }

  async settled(): Promise<unknown[]> {
    await Promise.all(this.#running.splice(0));
    return this.#failures;
  }
}

/** Fills an empty folder. Nothing that exists is ever opened, and links come last, so no write can lead out of it. */
class TreeWriter {
  readonly #folders = new Map([['', USUAL_MODE.folder]]);
  readonly #links: { path: string; target: string }[] = [];
  readonly syncs = new Syncs();

  constructor(
    private readonly root: string,
    private readonly unpacker: Unpacker,
    private readonly onPiece: (bytes: number) => void,
    private readonly onExtracted: ExtractOptions['onExtracted'],
  ) {}

  async add(entry: Entry, segments: string[]): Promise<void> {
    const [path, type] = [segments.join('/'), typeOf(entry)];
    try {
      this.#makeFolder(type === 'folder' ? segments : segments.slice(0, -1));
      if (type === 'folder') this.#folders.set(path, modeOf(entry));
      else if (type === 'file') await this.#writeFile(entry, path);
      else {
        const pieces: Buffer[] = [];
        await this.#unpack(entry, (piece) => pieces.push(Buffer.from(piece)));
        this.#links.push({ path, target: decodeName(Buffer.concat(pieces)) });
      }
    } catch (error) {
      const problem = REFUSALS.get(codeOf(error) ?? '');
      throw problem === undefined ? error : unusable(path, problem);
    }
  }

  /** A folder gets its mode after those inside it, since that may shut us out. */
  async finish(): Promise<void> {
    for (const { path, target } of this.#links) {
      try {
        symlinkSync(target.isWellFormed() ? target : Buffer.from(target, 'latin1'), onDisk(this.root, path));
      } catch (error) {
        const code = codeOf(error) ?? '';
        const problem = ['EPERM', 'ENOTSUP'].includes(code)
          ? 'is a symlink, and none may be made here'
          : REFUSALS.get(code);
        throw problem === undefined ? error : unusable(path, problem);
      }
      this.onExtracted?.({ path, type: 'link', mode: USUAL_MODE.link, content: target });
    }
    for (const [path, mode] of [...this.#folders].reverse()) {
      if (path !== '') this.onExtracted?.({ path, type: 'folder', mode });
      if (!hasModes(process.platform)) continue;
      const fd = openSync(onDisk(this.root, path), 'r');
      await this.#finishing(fd, () => path === '' || fchmodSync(fd, mode));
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

  async #writeFile(entry: Entry, path: string): Promise<void> {
    const fd = openSync(onDisk(this.root, path), 'wx', 0o600);
    await this.#finishing(fd, async () => {
      const content = await this.#unpack(entry, (piece) => {
        writeFileSync(fd, piece);
        this.onPiece(piece.length);
      });
      if (hasModes(process.platform)) fchmodSync(fd, modeOf(entry));
      futimesSync(fd, new Date(entry.modified), new Date(entry.modified));
      this.onExtracted?.({ path, type: 'file', mode: modeOf(entry), content });
    });
  }

  async #finishing(fd: number, work: () => unknown): Promise<void> {
    try {
      await work();
    } catch (error) {
      closeSync(fd);
      throw error;
    }
    await this.syncs.add(fd);
  }

  async #unpack(entry: Entry, take: (piece: Buffer) => void): Promise<string> {
    const result = await this.unpacker.unpack(entry.localHeader, entry, take);
    if ('problem' in result) throw corrupt(entry.name, result.problem);
    return result.sha256;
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
  const unpacker = new Unpacker(new ReadWindow(source, 64 * KiB), signal);
  const writer = new TreeWriter(root, unpacker, (bytes) => onProgress?.((doneBytes += bytes), total.size), onExtracted);
  let failures: unknown[];
  try {
    await forEachEntry(new ReadWindow(source), directory, (entry) => {
      const segments = segmentsOfEntry(entry);
      return isContent(segments) ? writer.add(entry, segments.slice(1)) : undefined;
    });
    await writer.finish();
  } finally {
    unpacker.close();
    failures = await writer.syncs.settled();
  }
  if (failures.length > 0) throw failures[0];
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
