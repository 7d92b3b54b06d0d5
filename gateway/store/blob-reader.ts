import { damaged } from '../../shared/errors.js';
import type { LocalReader, LocalStore } from './local.js';

export interface Segment {
  key: string;
  size: number;
}

/** A segment and the offset in the blob at which it starts. */
export interface PlacedSegment extends Segment {
  start: number;
}

/** Bytes that lie together in an open file. */
export interface Extent {
  fd: number;
  offset: number;
  length: number;
}

export function placeSegments(segments: readonly Segment[]): PlacedSegment[] {
  let end = 0;
  return segments.map(({ key, size }) => ({ key, size, start: (end += size) - size }));
}

function segmentAt(segments: readonly PlacedSegment[], position: number): PlacedSegment {
  for (let low = 0, high = segments.length - 1; low <= high;) {
    const middle = (low + high) >> 1;
    const segment = segments[middle];
    if (!segment || position < segment.start) high = middle - 1;
    else if (position >= segment.start + segment.size) low = middle + 1;
    else return segment;
  }
  throw new RangeError(`The blob has no byte ${position}`);
}

/** Reads a blob across its segments, with one of them open at a time. Calls must not overlap. */
export class BlobReader {
  readonly size: number;
  #open: { segment: PlacedSegment; reader: LocalReader } | undefined;

  constructor(
    private readonly store: LocalStore,
    private readonly segments: readonly PlacedSegment[],
  ) {
    const last = segments.at(-1);
    this.size = last ? last.start + last.size : 0;
  }

  /** Fills all of `target`, or throws. */
  async read(target: Uint8Array, position: number): Promise<void> {
    for (let done = 0; done < target.length;) {
      const segment = segmentAt(this.segments, position + done);
      const offset = position + done - segment.start;
      const length = Math.min(target.length - done, segment.size - offset);
      await (await this.#readerOf(segment)).read(target.subarray(done, done + length), offset);
      done += length;
    }
  }

  /** From `position` to the end of its segment. The descriptor is good until the next call. */
  async extentAt(position: number): Promise<Extent> {
    const segment = segmentAt(this.segments, position);
    const offset = position - segment.start;
    return { fd: (await this.#readerOf(segment)).fd, offset, length: segment.size - offset };
  }

  async close(): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    await open?.reader.close();
  }

  async #readerOf(segment: PlacedSegment): Promise<LocalReader> {
    if (this.#open?.segment !== segment) {
      await this.close();
      this.#open = { segment, reader: await this.store.open(segment.key) };
    }
    const { reader } = this.#open;
    if (reader.size !== segment.size)
      throw damaged(`a file in the store has ${reader.size} bytes, not ${segment.size}`);
    return reader;
  }
}
