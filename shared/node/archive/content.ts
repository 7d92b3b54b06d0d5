import { KiB } from '../../limits.js';
import { checkTotal } from '../../packages/entries.js';
import { METHOD } from '../../packages/zip-format.js';
import { type Directory, forEachEntry, nameAt } from './directory.js';
import { EntryIndexBuilder } from './entry-index.js';
import { FileOrder } from './file-order.js';
import { type ByteSource, ReadWindow } from './source.js';
import { corrupt, type Declared, Unpacker } from './unpacker.js';

const READ_AHEAD = 512 * KiB;
/** Deflate's best case is 258 bytes from two bits. */
const MAX_DEFLATE_RATIO = 1032;
// Until an entry has its SHA-256, that field of the index holds what is declared, which saves 22 MiB for a million.
function writeDeclared(field: Buffer, { method, crc, size, storedSize }: Declared): void {
  field.writeUInt32LE(method, 0);
  field.writeUInt32LE(crc, 4);
  field.writeDoubleLE(size, 8);
  field.writeDoubleLE(storedSize, 16);
}

function readDeclared(field: Buffer): Declared {
  const [method, crc] = [field.readUInt32LE(0), field.readUInt32LE(4)];
  return { method, crc, size: field.readDoubleLE(8), storedSize: field.readDoubleLE(16) };
}

/**
 * Unpacks every stored or deflated entry of an archive that `checkPackage` has accepted, compares its size and CRC,
 * and gives the entry index. It reads the directory and then the file, each once and forwards.
 * A refusal is a `SluiceError` with the code `invalid_package`. An error from `source` passes through as it is.
 */
export async function checkContent(
  source: ByteSource,
  directory: Directory,
  sha256: string,
  signal?: AbortSignal,
): Promise<Buffer> {
  const window = new ReadWindow(source, READ_AHEAD);
  const builder = new EntryIndexBuilder(sha256, directory.count);
  const order = new FileOrder(directory.count);
  await forEachEntry(window, directory, (entry, index) => {
    checkTotal('contentBytes', entry.localHeader);
    if (!canYieldItsSize(entry))
      throw corrupt(
        entry.name,
        `its ${entry.storedSize} bytes in the archive cannot unpack to the declared ${entry.size}`,
      );
    order.add(index, entry.localHeader);
    builder.place(index, entry.position - directory.start);
    writeDeclared(builder.hashField(index), entry);
  });

  const unpacker = new Unpacker(window, signal);
  try {
    for (const { index, position } of order) {
      const field = builder.hashField(index);
      const declared = readDeclared(field);
      field.fill(0);
      if (declared.method !== METHOD.stored && declared.method !== METHOD.deflate) continue;
      const result = await unpacker.unpack(position, declared);
      if ('problem' in result) throw corrupt(await nameAt(window, directory, index), result.problem);
      field.write(result.sha256, 'hex');
    }
  } finally {
    unpacker.close();
  }
  return builder.finish();
}

function canYieldItsSize({ method, size, storedSize }: Declared): boolean {
  if (method === METHOD.stored) return size === storedSize;
  return method !== METHOD.deflate || size <= MAX_DEFLATE_RATIO * storedSize;
}
