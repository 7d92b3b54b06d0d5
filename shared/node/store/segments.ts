const KEY = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export const SHARDS = Array.from({ length: 256 }, (_, shard) => shard.toString(16).padStart(2, '0'));

export interface Segment {
  key: string;
  size: number;
}

/** A segment and the offset in the blob at which it starts. */
export interface PlacedSegment extends Segment {
  start: number;
}

export function isKey(name: string): boolean {
  return KEY.test(name);
}

/** Where every store keeps a key: in the folder of its first two digits. */
export function pathOfKey(key: string): string {
  if (!isKey(key)) throw new Error(`Not a storage key: ${key}`);
  return `${key.slice(0, 2)}/${key}`;
}

/** What is derived from a blob's bytes, and lies beside them: the indexes of its blocks, of a package's entries and of its chunks. */
export const SIDECARS = ['blocks', 'entries', 'chunks'] as const;
export type Sidecar = (typeof SIDECARS)[number];

export function pathOfSidecar(key: string, sidecar: Sidecar): string {
  return `${pathOfKey(key)}.${sidecar}`;
}

export function isSidecar(path: string): boolean {
  const key = path.slice(3, path.lastIndexOf('.'));
  return isKey(key) && SIDECARS.some((sidecar) => pathOfSidecar(key, sidecar) === path);
}

/** What a listing calls the object at this path: its key, or the path if no key belongs there. */
export function listedName(path: string): string {
  const name = path.slice(3);
  return isKey(name) && pathOfKey(name) === path ? name : path;
}

export function placeSegments(segments: readonly Segment[]): PlacedSegment[] {
  let end = 0;
  return segments.map(({ key, size }) => ({ key, size, start: (end += size) - size }));
}

export function sizeOf(segments: readonly PlacedSegment[]): number {
  const last = segments.at(-1);
  return last ? last.start + last.size : 0;
}

export function segmentAt(segments: readonly PlacedSegment[], position: number): PlacedSegment {
  for (let low = 0, high = segments.length - 1; low <= high;) {
    const middle = (low + high) >> 1;
    const segment = segments[middle];
    if (!segment || position < segment.start) high = middle - 1;
    else if (position >= segment.start + segment.size) low = middle + 1;
    else return segment;
  }
  throw new RangeError(`The blob has no byte ${position}`);
}

/** Cuts `target`, which is for the blob's bytes from `position` on, where one segment ends and the next begins. */
export function* slicesOf(
  segments: readonly PlacedSegment[],
  target: Uint8Array,
  position: number,
): Generator<{ segment: PlacedSegment; offset: number; slice: Uint8Array }> {
  for (let done = 0; done < target.length;) {
    const segment = segmentAt(segments, position + done);
    const offset = position + done - segment.start;
    const slice = target.subarray(done, done + segment.size - offset);
    yield { segment, offset, slice };
    done += slice.length;
  }
}
