import { crc32, deflateRawSync } from 'node:zlib';

/** A package with `manifest` (an object, text or bytes) at its root, and `files` by their paths under `package/`. */
export function upack(manifest, files = {}) {
  const data = typeof manifest === 'string' || manifest instanceof Uint8Array ? manifest : JSON.stringify(manifest);
  const content = Object.entries(files).map(([path, data]) => ({ name: `package/${path}`, data }));
  return zip([{ name: 'upack.json', data }, ...content]);
}

export function symlink(name, target) {
  return { name, data: target, mode: 0o120777 };
}

/**
 * Builds an archive, sound or not. The same entries always give the same bytes.
 *
 * An entry is `{name, data?, method?, mode?, flags?, extra?, descriptor?}`; method 8 deflates, and any other keeps
 * `data` as it is. To make it lie, it may also set `crc`, `size` and `storedSize`, and override any field in just one
 * of its headers with `local` or `central`. `order` rearranges the directory's records, and `end` overrides the
 * `count` and `size` given for them.
 */
export function zip(entries, { zip64 = false, comment = '', order = (records) => records, end = {} } = {}) {
  const body = [];
  const records = [];
  let offset = 0;
  for (const entry of entries) {
    const data = Buffer.from(entry.data ?? '');
    const stored = entry.stored ?? (entry.method === 8 ? deflateRawSync(data) : data);
    const header = {
      ...{ method: 0, mode: 0o100644, flags: entry.descriptor ? 8 : 0, extra: '', offset, zip64 },
      ...{ crc: crc32(data), size: data.length, storedSize: stored.length },
      ...entry,
    };
    const unknown = entry.descriptor ? { crc: 0, size: 0, storedSize: 0 } : {};
    const parts = [localHeader({ ...header, ...unknown, ...entry.local }), stored];
    if (entry.descriptor) parts.push(dataDescriptor(header));
    body.push(...parts);
    records.push(directoryRecord({ ...header, ...entry.central }));
    offset += parts.reduce((sum, part) => sum + part.length, 0);
  }
  const directory = Buffer.concat(order(records));
  const { count = records.length, size = directory.length } = end;
  const ending = endRecords({ count, size, offset, position: offset + directory.length, zip64, comment });
  return Buffer.concat([...body, directory, ending]);
}

/** The extra field with which Info-ZIP and WinZip give a name in a legacy code page a second one. */
export function unicodePath(name, unicodeName) {
  return extraField(0x7075, Buffer.concat([numbers([1, 1], [4, crc32(name)]), Buffer.from(unicodeName)]));
}

/** The archive as `checkPackage` takes it. */
export function sourceOf(bytes) {
  return {
    size: bytes.length,
    async read(target, position) {
      if (position < 0 || position + target.length > bytes.length) throw new RangeError('Read outside the archive');
      target.set(bytes.subarray(position, position + target.length));
    },
  };
}

const FULL = 0xffffffff;
const NEW_YEAR_2020 = 0x50210000;

function localHeader(header) {
  const { fields, tail } = commonFields(header, [header.size, header.storedSize]);
  return Buffer.concat([numbers([4, 0x04034b50]), fields, tail]);
}

function directoryRecord(header) {
  const { fields, tail } = commonFields(header, [header.size, header.storedSize, header.offset]);
  const rest = numbers([6, 0], [2, 0], [2, header.mode], [4, header.zip64 ? FULL : header.offset]);
  return Buffer.concat([numbers([4, 0x02014b50], [2, 0x031e]), fields, rest, tail]);
}

function commonFields(header, wideValues) {
  const name = Buffer.from(header.name);
  const wide = header.zip64 ? extraField(1, numbers(...wideValues.map((value) => [8, value]))) : Buffer.alloc(0);
  const extra = Buffer.concat([wide, Buffer.from(header.extra)]);
  const sizes = [header.storedSize, header.size].map((size) => [4, header.zip64 ? FULL : size]);
  const start = [
    [2, header.zip64 ? 45 : 20],
    [2, header.flags],
    [2, header.method],
    [4, NEW_YEAR_2020],
  ];
  const fields = numbers(...start, [4, header.crc], ...sizes, [2, name.length], [2, extra.length]);
  return { fields, tail: Buffer.concat([name, extra]) };
}

function dataDescriptor({ crc, storedSize, size, zip64 }) {
  return numbers([4, 0x08074b50], [4, crc], [zip64 ? 8 : 4, storedSize], [zip64 ? 8 : 4, size]);
}

function endRecords({ count, size, offset, position, zip64, comment }) {
  const classic = (count, size, offset) =>
    numbers([4, 0x06054b50], [4, 0], [2, count], [2, count], [4, size], [4, offset], [2, Buffer.byteLength(comment)]);
  if (!zip64 && count < 0xffff) return Buffer.concat([classic(count, size, offset), Buffer.from(comment)]);
  return Buffer.concat([
    numbers([4, 0x06064b50], [8, 44], [2, 45], [2, 45], [8, 0], [8, count], [8, count], [8, size], [8, offset]),
    numbers([4, 0x07064b50], [4, 0], [8, position], [4, 1]),
    classic(0xffff, FULL, FULL),
    Buffer.from(comment),
  ]);
}

function extraField(id, data) {
  return Buffer.concat([numbers([2, id], [2, data.length]), data]);
}

/** Little-endian integers, each given as its width in bytes and its value. */
function numbers(...fields) {
  const bytes = Buffer.allocUnsafe(fields.reduce((sum, [width]) => sum + width, 0)).fill(0);
  let at = 0;
  for (const [width, value] of fields) {
    bytes.writeUIntLE(value, at, Math.min(width, 6));
    at += width;
  }
  return bytes;
}
