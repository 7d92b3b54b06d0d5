import { crc32 } from 'node:zlib';
import { SluiceError } from '../../errors.js';
import { MAX_MANIFEST_BYTES } from '../../limits.js';
import { entryRefusal, isContent, segmentsOf } from '../../packages/entries.js';
import { checkNotVirtual, type Manifest, MANIFEST_NAME, manifestJson, parseManifest } from '../../packages/manifest.js';
import { quote } from '../../quote.js';
import { METHOD } from '../../packages/zip-format.js';
import { type Directory, findDirectory } from './directory.js';
import { checkEntries } from './entry-checks.js';
import { type Entry, readData, readLocalHeader } from './records.js';
import { type ByteSource, ReadWindow } from './source.js';

export type { ByteSource };

export interface CheckedPackage extends Manifest {
  /** The size that all its entries declare. */
  contentBytes: number;
}

export async function openDirectory(window: ReadWindow): Promise<Directory> {
  const directory = await findDirectory(window);
  if (directory === undefined) throw new SluiceError('not_a_zip', await describeOtherFile(window));
  return directory;
}

/**
 * Checks a package's records and then its manifest. Of the content it unpacks only the targets of symlinks, and
 * leaves the rest to `checkContent`.
 * A refusal is a `SluiceError` with the code `invalid_package`. An error from `source` passes through as it is.
 */
export async function checkPackage(
  source: ByteSource,
  directory?: Directory,
  visit?: (entry: Entry) => void,
): Promise<CheckedPackage> {
  const window = new ReadWindow(source);
  const layout = new Layout();
  await checkEntries(window, directory ?? (await openDirectory(window)), (entry) => {
    layout.note(entry);
    visit?.(entry);
  });
  const manifest = parseManifest(await readManifest(window, layout.manifest()));
  if (!layout.hasPayload) checkNotVirtual(manifest);
  return { ...manifest, contentBytes: layout.contentBytes };
}

/** Looks out for the manifest, and for what a user may have meant as one. */
class Layout {
  hasPayload = false;
  contentBytes = 0;
  #atRoot: Entry | undefined;
  #inFolder: string | undefined;

  note(entry: Entry): void {
    this.contentBytes += entry.size;
    for (const name of entry.names) {
      if (/[\\/]$/.test(name)) continue;
      const segments = segmentsOf(name);
      this.hasPayload ||= isContent(segments);
      if (segments.at(-1)?.toLowerCase() !== MANIFEST_NAME) continue;
      if (segments.length > 1) {
        if (name.length < (this.#inFolder?.length ?? Infinity)) this.#inFolder = name;
      } else if (this.#atRoot !== undefined || entry.names.length > 1) {
        throw entryRefusal(
          'ambiguous_entry',
          name,
          `is a second manifest, or has a second name; keep one ${MANIFEST_NAME}`,
        );
      } else {
        this.#atRoot = entry;
      }
    }
  }

  manifest(): Entry {
    if (this.#atRoot?.name.endsWith(MANIFEST_NAME)) return this.#atRoot;
    let advice = 'Add one with "name" and "version".';
    if (this.#atRoot !== undefined) advice = `It has ${quote(this.#atRoot.name)}: rename that, in lower case.`;
    else if (this.#inFolder !== undefined) {
      advice = `It has ${quote(this.#inFolder)}, but the manifest belongs at the root, beside package/.`;
    }
    throw new SluiceError('manifest_missing', `The archive has no ${MANIFEST_NAME} at its root. ${advice}`);
  }
}

async function readManifest(window: ReadWindow, entry: Entry): Promise<Buffer> {
  const { name, size, method } = entry;
  if (size > MAX_MANIFEST_BYTES)
    throw entryRefusal('limit_exceeded', name, `is larger than ${MAX_MANIFEST_BYTES} bytes`);
  if (entry.isSymlink) throw entryRefusal('manifest_invalid', name, 'is a symlink; it must be a file');

  // Deflate64 differs from Deflate only in long or distant repeats, which a manifest seldom has; the CRC tells.
  const readable = method === METHOD.stored || method === METHOD.deflate || method === METHOD.deflate64;
  const header = readable ? await readLocalHeader(window, entry.localHeader) : undefined;
  const bytes = header && (await readData(window, header, entry.storedSize, size));
  if (bytes !== undefined && crc32(bytes) === entry.crc) return bytes;

  const problem =
    method === METHOD.stored || method === METHOD.deflate
      ? 'is damaged: its content does not match its size and CRC'
      : `is compressed by method ${method}; store or deflate it`;
  throw entryRefusal('manifest_invalid', name, problem);
}

async function describeOtherFile(window: ReadWindow): Promise<string> {
  if (window.size === 0) return 'The file is empty, so it is not a package.';
  if (window.size <= MAX_MANIFEST_BYTES && isJsonObject(await window.read(0, window.size))) {
    return 'The file is JSON, not a ZIP archive. Virtual packages are not assembled; publish a .upack with its content.';
  }
  return 'The file is not a ZIP archive, or is cut short. A package is a ZIP with upack.json at its root.';
}

function isJsonObject(bytes: Uint8Array): boolean {
  try {
    manifestJson(bytes);
    return true;
  } catch {
    return false;
  }
}
