// Cuts any file into chunks that another version of it is likely to have too. A chunk ends where a rolling hash says so,
// and before anything that looks like a ZIP entry's header or directory record. So each small entry is one chunk, also
// in an archive that is damaged or lies inside another file.
import { chunkLength, DELTA_CHUNKS } from '../../chunking.js';
import { DIRECTORY_RECORD, EXTRA, LOCAL_HEADER } from '../../packages/zip-format.js';

const SIGNATURE_BYTES = 4;
const SIGNATURE_START = Buffer.from('PK');
const MAX_STAMP_BYTES = 255;
const TIME_FIELDS = [EXTRA.timestamp, EXTRA.ntfs, EXTRA.oldUnix];

type Span = [start: number, end: number];

/** For each signature: the fields that a rebuild changes, and where the lengths of the name and the extra fields are. */
const RECORDS = new Map<number, { length: number; lengthsAt: number; fields: Span[]; extraIds: number[] }>([
  [LOCAL_HEADER.signature, { length: LOCAL_HEADER.length, lengthsAt: 26, fields: [[10, 14]], extraIds: TIME_FIELDS }],
  [
    DIRECTORY_RECORD.signature,
    {
      length: DIRECTORY_RECORD.length,
      lengthsAt: 28,
      fields: [
        [12, 16],
        [42, 46],
      ],
      extraIds: [...TIME_FIELDS, EXTRA.zip64],
    },
  ],
]);

/** Where a chunk that begins with a ZIP record has its _stamp_: the times, and the entry's offset. */
function stampSpans(chunk: Buffer): Span[] {
  const record = chunk.length >= SIGNATURE_BYTES ? RECORDS.get(chunk.readUInt32LE(0)) : undefined;
  if (!record || chunk.length < record.length) return [];
  const spans = [...record.fields];
  const extraStart = record.length + chunk.readUInt16LE(record.lengthsAt);
  const extraLength = chunk.readUInt16LE(record.lengthsAt + 2);
  const extraEnd = Math.min(chunk.length, extraStart + Math.min(extraLength, MAX_STAMP_BYTES - 8));
  for (let at = extraStart, end; at + 4 <= extraEnd; at = end) {
    end = at + 4 + chunk.readUInt16LE(at + 2);
    if (end <= extraEnd && record.extraIds.includes(chunk.readUInt16LE(at))) spans.push([at + 4, end]);
  }
  return spans;
}

/** Zeroes a chunk's stamp, and gives the up to 255 bytes that it had. */
export function takeStamp(chunk: Buffer): number[] {
  const stamp: number[] = [];
  for (const [start, end] of stampSpans(chunk)) {
    for (let at = start; at < end; at++) {
      stamp.push(chunk[at] ?? 0);
      chunk[at] = 0;
    }
  }
  return stamp;
}

export function putStamp(chunk: Buffer, stamp: Uint8Array): void {
  let used = 0;
  for (const [start, end] of stampSpans(chunk)) for (let at = start; at < end; at++) chunk[at] = stamp[used++] ?? 0;
}

/** The first record from `from` on, or the end. */
function nextRecord(bytes: Buffer, from: number): number {
  for (let at = from; ; at++) {
    at = bytes.indexOf(SIGNATURE_START, at);
    if (at === -1 || at + SIGNATURE_BYTES > bytes.length) return bytes.length;
    if (RECORDS.has(bytes.readUInt32LE(at))) return at;
  }
}

/** Takes a file's bytes in pieces of any length. `onChunk` may change a chunk, and must not keep it. */
export class Chunker {
  readonly #buffer = Buffer.allocUnsafeSlow(4 * DELTA_CHUNKS.most);
  #filled = 0;

  constructor(private readonly onChunk: (chunk: Buffer) => void) {}

  update(bytes: Uint8Array): void {
    for (let rest = bytes; rest.length > 0;) {
      const taken = rest.subarray(0, this.#buffer.length - this.#filled);
      this.#buffer.set(taken, this.#filled);
      this.#filled += taken.length;
      rest = rest.subarray(taken.length);
      if (this.#filled === this.#buffer.length) this.#cut(DELTA_CHUNKS.most + SIGNATURE_BYTES);
    }
  }

  finish(): void {
    this.#cut(0);
  }

  /** Cuts until no more than `ahead` bytes are left. */
  #cut(ahead: number): void {
    const bytes = this.#buffer.subarray(0, this.#filled);
    let start = 0;
    for (let record = 0; bytes.length - start > ahead;) {
      if (record < start + LOCAL_HEADER.length) record = nextRecord(bytes, start + LOCAL_HEADER.length);
      const end = start + chunkLength(bytes.subarray(start, record), DELTA_CHUNKS);
      this.onChunk(bytes.subarray(start, end));
      start = end;
    }
    this.#filled = bytes.copy(bytes, 0, start);
  }
}
