import { isUtf8 } from 'node:buffer';
import { crc32, inflateRawSync } from 'node:zlib';
import { SluiceError } from '../../errors.js';
import { KiB } from '../../limits.js';
import { entryRefusal, segmentsOf } from '../../packages/entries.js';
import { quote } from '../../quote.js';
import { DIRECTORY_RECORD, EXTRA, FLAG, LOCAL_HEADER, MAX_32, METHOD, MODE } from '../../packages/zip-format.js';
import { malformedZip, type ReadWindow } from './source.js';

/** What an entry's local header and its record in the central directory both tell. */
export interface Header {
  name: string;
  /** The name, and after it any other that a Unicode Path field gives. Unpackers differ in which they take. */
  names: string[];
  encrypted: boolean;
  method: number;
  /** Where the header ends: at the next record, or at the entry's data. */
  end: number;
}

export interface Entry extends Header {
  /** Where this record starts. */
  position: number;
  localHeader: number;
  /** The Unix type and permissions, or 0 where the packer gave none. */
  mode: number;
  /** In milliseconds since 1970. */
  modified: number;
  isSymlink: boolean;
  crc: number;
  size: number;
  storedSize: number;
}

/** The CRC and the sizes are missing where a data descriptor gives them after the data. */
export interface LocalHeader extends Header {
  crc: number | undefined;
  size: number | undefined;
  storedSize: number | undefined;
}

const ENCRYPTED = FLAG.encrypted | FLAG.strongEncryption;

export async function readEntry(window: ReadWindow, position: number): Promise<Entry> {
  const fixed = await window.read(position, DIRECTORY_RECORD.length);
  if (fixed.readUInt32LE(0) !== DIRECTORY_RECORD.signature) throw malformedZip('its central directory is broken');
  const nameEnd = DIRECTORY_RECORD.length + fixed.readUInt16LE(28);
  const extraEnd = nameEnd + fixed.readUInt16LE(30);
  const record = await window.read(position, extraEnd);

  const { name, names, seconds, widen } = readNameAndExtra(record, DIRECTORY_RECORD.length, nameEnd);
  return {
    name,
    names,
    position,
    end: position + extraEnd + record.readUInt16LE(32),
    encrypted: (record.readUInt16LE(8) & ENCRYPTED) !== 0,
    method: record.readUInt16LE(10),
    mode: record.readUInt16LE(40),
    modified: seconds === undefined ? dosTime(record.readUInt16LE(14), record.readUInt16LE(12)) : seconds * 1000,
    isSymlink: (record.readUInt16LE(40) & MODE.typeMask) === MODE.symlink,
    crc: record.readUInt32LE(16),
    size: widen(record.readUInt32LE(24)),
    storedSize: widen(record.readUInt32LE(20)),
    localHeader: widen(record.readUInt32LE(42)),
  };
}

/** It names no time zone, and is taken for UTC, so that every machine reads it alike. */
function dosTime(date: number, time: number): number {
  return Date.UTC(1980 + (date >> 9), ((date >> 5) & 15) - 1, date & 31, time >> 11, (time >> 5) & 63, (time & 31) * 2);
}

export function typeOf({ name, mode, size, isSymlink }: Entry): 'file' | 'folder' | 'link' {
  if (isSymlink) return 'link';
  return /[\\/]$/.test(name) || ((mode & MODE.typeMask) === MODE.folder && size === 0) ? 'folder' : 'file';
}

/** Its place in the archive, by its Unicode name if it has two. */
export function segmentsOfEntry({ name, names }: Entry): string[] {
  return segmentsOf(names.at(-1) ?? name);
}

export function requireUnpackable({ name, method }: Entry): void {
  if (method === METHOD.stored || method === METHOD.deflate) return;
  const problem = `is compressed by method ${method}, and Sluice unpacks only Deflate. Pack it again with "sluice pack"`;
  throw entryRefusal('unsupported_method', name, problem);
}

/** Gives nothing when no local header starts there. */
export async function readLocalHeader(
  window: ReadWindow,
  position: number,
  readAhead?: number,
): Promise<LocalHeader | undefined> {
  const fixed = await window.read(position, LOCAL_HEADER.length, readAhead);
  if (fixed.readUInt32LE(0) !== LOCAL_HEADER.signature) return undefined;
  const nameEnd = LOCAL_HEADER.length + fixed.readUInt16LE(26);
  const record = await window.read(position, nameEnd + fixed.readUInt16LE(28), readAhead);

  const { name, names, widen } = readNameAndExtra(record, LOCAL_HEADER.length, nameEnd);
  const flags = record.readUInt16LE(6);
  const hasDescriptor = (flags & FLAG.dataDescriptor) !== 0;
  return {
    name,
    names,
    end: position + record.length,
    encrypted: (flags & ENCRYPTED) !== 0,
    method: record.readUInt16LE(8),
    crc: hasDescriptor ? undefined : record.readUInt32LE(14),
    size: hasDescriptor ? undefined : widen(record.readUInt32LE(22)),
    storedSize: hasDescriptor ? undefined : widen(record.readUInt32LE(18)),
  };
}

/** `widen` must see the size, the stored size and the offset in that order, which is theirs in the ZIP64 field. */
function readNameAndExtra(
  record: Buffer,
  nameStart: number,
  nameEnd: number,
): { name: string; names: string[]; seconds: number | undefined; widen: (value: number) => number } {
  const rawName = record.subarray(nameStart, nameEnd);
  const name = decodeName(rawName);
  let unicodeName = name;
  let zip64: Buffer | undefined;
  let seconds: number | undefined;

  for (let at = nameEnd; at + 4 <= record.length; at += 4 + record.readUInt16LE(at + 2)) {
    const id = record.readUInt16LE(at);
    const hasTime = id === EXTRA.timestamp && record.readUInt16LE(at + 2) >= 5 && at + 9 <= record.length;
    if (hasTime && (record.readUInt8(at + 4) & 1) === 1) seconds = record.readInt32LE(at + 5);
    if (id !== EXTRA.zip64 && id !== EXTRA.unicodePath) continue;
    const field = record.subarray(at + 4, at + 4 + record.readUInt16LE(at + 2));
    if (id === EXTRA.zip64 ? zip64 !== undefined : unicodeName !== name) {
      throw new SluiceError('ambiguous_entry', `The entry ${quote(name)} gives its size or its name more than once.`);
    }
    if (id === EXTRA.zip64) zip64 = field;
    // The field carries the CRC of the name that it was made for, and is void after a rename.
    else if (field.length > 5 && field.readUInt32LE(1) === crc32(rawName)) unicodeName = decodeName(field.subarray(5));
  }

  let used = 0;
  const widen = (value: number): number => {
    if (value !== MAX_32 || zip64 === undefined) return value;
    if (used + 8 > zip64.length) throw malformedZip(`the ZIP64 field of ${quote(name)} is too short`);
    used += 8;
    return Number(zip64.readBigUInt64LE(used - 8));
  };
  return { name, names: unicodeName === name ? [name] : [name, unicodeName], seconds, widen };
}

/** Different bytes give different strings: those of a legacy code page become lone surrogates, as UTF-8 never does. */
export function decodeName(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  return bytes.toString('latin1').replace(/[\x80-\xff]/g, (byte) => String.fromCharCode(0xdc00 + byte.charCodeAt(0)));
}

/** Unpacks a small entry that is stored or deflated. Gives nothing unless that yields exactly `size` bytes. */
export async function readData(
  window: ReadWindow,
  header: Header,
  storedSize: number,
  size: number,
): Promise<Buffer | undefined> {
  // No compressor doubles its input, and this bounds the read.
  if (storedSize > 2 * size + KiB) return undefined;
  let data = await window.read(header.end, storedSize);
  if (header.method !== METHOD.stored) {
    try {
      data = inflateRawSync(data, { maxOutputLength: size + 1, chunkSize: size + 64 });
    } catch {
      return undefined;
    }
  }
  return data.length === size ? data : undefined;
}
