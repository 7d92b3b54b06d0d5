import { damaged } from '../../../errors.js';
import { type PlacedSegment, segmentAt, sizeOf, slicesOf } from '../segments.js';
import type { BlobReader, Extent } from '../store.js';
import type { OpenFile } from './open-file.js';

/** Has one segment's file open at a time. */
export class LocalReader implements BlobReader {
  readonly size: number;
  #open: { file: OpenFile; segment: PlacedSegment } | undefined;

  constructor(
    private readonly open: (key: string, isRecent: boolean) => Promise<OpenFile>,
    private readonly segments: readonly PlacedSegment[],
  ) {
    this.size = sizeOf(segments);
  }

  async read(target: Uint8Array, position: number): Promise<void> {
    for (const { segment, offset, slice } of slicesOf(this.segments, target, position))
      await (await this.#fileOf(segment, false)).read(slice, offset);
  }

  async extentAt(position: number, isRecent = false, target?: Uint8Array): Promise<Extent> {
    const segment = segmentAt(this.segments, position);
    const offset = position - segment.start;
    const file = await this.#fileOf(segment, isRecent);
    if (target) await file.read(target, offset, isRecent);
    const isCached = isRecent && file.isOnLocalDisk;
    return { fd: file.fd, offset, length: segment.size - offset, version: await file.version(), isCached };
  }

  async close(): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    await open?.file.close();
  }

  async #fileOf(segment: PlacedSegment, isRecent: boolean): Promise<OpenFile> {
    if (this.#open?.segment !== segment) {
      if (this.#open) await this.close();
      this.#open = { file: await this.open(segment.key, isRecent), segment };
    }
    const { file } = this.#open;
    if (file.size !== segment.size) throw damaged(`a file in the store has ${file.size} bytes, not ${segment.size}`);
    return file;
  }
}
