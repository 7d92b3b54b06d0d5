import {
  DIRECTORY_RECORD,
  END,
  EXTRA,
  FLAG,
  LOCAL_HEADER,
  MAX_16,
  MAX_32,
  MODE,
  ZIP64_END,
  ZIP64_LOCATOR,
} from '../../../shared/packages/zip-format.js';

export interface EntryInfo {
  name: string;
  /** A Unix mode, with its file type. */
  mode: number;
  modified: Date;
}

export interface WrittenEntry extends EntryInfo {
  offset: number;
  method: number;
  crc: number;
  size: number;
  storedSize: number;
}

/** A little-endian integer. */
type Field = [bytes: 1 | 2 | 4 | 8, value: number];

const NEEDS = { deflate: 20, zip64: 45 };
const MADE_ON_UNIX = 0x0300 | NEEDS.zip64;
const DOS_FOLDER = 0x10;
/** A local header's length is fixed before its data is deflated, and deflating can add up to a thousandth. */
const ZIP64_FROM = MAX_32 * 0.99;

/** Its length does not depend on `crc` or `storedSize`, so it can be written again once they are known. */
export function localHeader(entry: WrittenEntry): Buffer {
  const { fields, tail } = commonParts(entry, entry.size < ZIP64_FROM ? [] : [entry.size, entry.storedSize]);
  return Buffer.concat([encode([4, LOCAL_HEADER.signature], ...fields), tail]);
}

export function directoryRecord(entry: WrittenEntry): Buffer {
  const zip64 = entry.size >= ZIP64_FROM || entry.offset >= MAX_32;
  const { fields, tail } = commonParts(entry, zip64 ? [entry.size, entry.storedSize, entry.offset] : []);
  const noCommentDiskOrTextFlag: Field[] = [
    [2, 0],
    [2, 0],
    [2, 0],
  ];
  const dosAttributes = (entry.mode & MODE.typeMask) === MODE.folder ? DOS_FOLDER : 0;
  const fixed = encode(
    [4, DIRECTORY_RECORD.signature],
    [2, MADE_ON_UNIX],
    ...fields,
    ...noCommentDiskOrTextFlag,
    [2, dosAttributes],
    [2, entry.mode],
    [4, zip64 ? MAX_32 : entry.offset],
  );
  return Buffer.concat([fixed, tail]);
}

/** What follows a central directory of `count` records and `size` bytes, written at `start`. */
export function endRecords(count: number, size: number, start: number): Buffer {
  const counted: Field = [2, Math.min(count, MAX_16)];
  const end = encode([4, END.signature], [4, 0], counted, counted, [4, size], [4, Math.min(start, MAX_32)], [2, 0]);
  if (count < MAX_16 && start < MAX_32) return end;
  return Buffer.concat([
    encode([4, ZIP64_END.signature], [8, ZIP64_END.length - 12], [2, MADE_ON_UNIX], [2, NEEDS.zip64]),
    encode([8, 0], [8, count], [8, count], [8, size], [8, start]),
    encode([4, ZIP64_LOCATOR.signature], [4, 0], [8, start + size], [4, 1]),
    end,
  ]);
}

function commonParts(entry: WrittenEntry, zip64Values: number[]): { fields: Field[]; tail: Buffer } {
  const zip64 = zip64Values.length > 0;
  const name = Buffer.from(entry.name);
  const seconds = Math.max(0, Math.min(Math.floor(entry.modified.getTime() / 1000), 2 ** 31 - 1));
  const extras = [extraField(EXTRA.timestamp, encode([1, 1], [4, seconds]))];
  if (zip64) extras.unshift(extraField(EXTRA.zip64, encode(...zip64Values.map((value): Field => [8, value]))));
  const tail = Buffer.concat([name, ...extras]);
  const fields: Field[] = [
    [2, zip64 ? NEEDS.zip64 : NEEDS.deflate],
    [2, FLAG.utf8],
    [2, entry.method],
    ...dosTimeAndDate(entry.modified),
    [4, entry.crc],
    [4, zip64 ? MAX_32 : entry.storedSize],
    [4, zip64 ? MAX_32 : entry.size],
    [2, name.length],
    [2, tail.length - name.length],
  ];
  return { fields, tail };
}

const DOS_ERA = { from: Date.UTC(1980, 0, 1), to: Date.UTC(2107, 11, 31) };

/** In UTC, so that the machine's time zone changes no byte. */
function dosTimeAndDate(modified: Date): Field[] {
  const at = new Date(Math.max(DOS_ERA.from, Math.min(modified.getTime(), DOS_ERA.to)));
  return [
    [2, (at.getUTCHours() << 11) | (at.getUTCMinutes() << 5) | (at.getUTCSeconds() >> 1)],
    [2, ((at.getUTCFullYear() - 1980) << 9) | ((at.getUTCMonth() + 1) << 5) | at.getUTCDate()],
  ];
}

function extraField(id: number, data: Buffer): Buffer {
  return Buffer.concat([encode([2, id], [2, data.length]), data]);
}

function encode(...fields: Field[]): Buffer {
  const buffer = Buffer.alloc(fields.reduce((sum, [bytes]) => sum + bytes, 0));
  let at = 0;
  for (const [bytes, value] of fields) {
    at = bytes === 8 ? buffer.writeBigUInt64LE(BigInt(value), at) : buffer.writeUIntLE(value, at, bytes);
  }
  return buffer;
}
