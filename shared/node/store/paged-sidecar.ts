// A sidecar that can be sent as it is read. It is the line "sluice-pages 1 SHA256 LENGTH", with its blob's SHA-256 and
// its content's length in nine digits, and then at least one page: up to 64 KiB of content, and a checksum.
import { createHash } from 'node:crypto';
import { KiB } from '../../limits.js';
import type { Sidecar } from './segments.js';
import type { Store } from './store.js';

const PAGE_BYTES = 64 * KiB;
const CHECKSUM_BYTES = 32;
const LENGTH_DIGITS = 9;

interface Blob {
  id: string;
  sha256: string;
}

/** The index is missing, damaged or another blob's. That says nothing about the blob, from which it can be rebuilt. */
export class UnusableIndex extends Error {
  override readonly name = 'UnusableIndex';
}

function headerOf({ sha256 }: Blob, length: number): Buffer {
  return Buffer.from(`sluice-pages 1 ${sha256} ${String(length).padStart(LENGTH_DIGITS, '0')}\n`);
}

/** It covers the header and the page's number, so a page is good only in its own place in its own blob's index. */
export function pageChecksum(header: Buffer, page: number, body: Uint8Array): Buffer {
  return createHash('sha256').update(header).update(`${page}\n`).update(body).digest();
}

export function writePagedSidecar(store: Store, blob: Blob, sidecar: Sidecar, content: Uint8Array): Promise<void> {
  const header = headerOf(blob, content.length);
  const pages = Array.from({ length: Math.ceil(content.length / PAGE_BYTES) || 1 }, (_, page) => {
    const body = content.subarray(page * PAGE_BYTES, (page + 1) * PAGE_BYTES);
    return [body, pageChecksum(header, page, body)];
  });
  return store.writeSidecar(blob.id, sidecar, Buffer.concat([header, ...pages.flat()]));
}

/** Its calls throw `UnusableIndex`, rather than give a byte that has not matched its checksum. */
export class PagedSidecar {
  private constructor(
    private readonly read: (start: number, most: number) => Promise<Buffer>,
    private readonly header: Buffer,
    readonly length: number,
  ) {}

  static async open(store: Store, blob: Blob, sidecar: Sidecar): Promise<PagedSidecar> {
    const read = (start: number, most: number): Promise<Buffer> => store.readSidecar(blob.id, sidecar, start, most);
    const header = await read(0, headerOf(blob, 0).length);
    const length = Number(header.subarray(-LENGTH_DIGITS - 1).toString());
    if (!header.equals(headerOf(blob, length))) throw new UnusableIndex("The index is missing, or is another blob's.");
    const opened = new PagedSidecar(read, header, length);
    await opened.bytesFrom(0);
    return opened;
  }

  /** Up to the end of that page. */
  async bytesFrom(position: number): Promise<Buffer> {
    const page = Math.floor(position / PAGE_BYTES);
    const length = Math.min(PAGE_BYTES, this.length - page * PAGE_BYTES);
    const bytes = await this.read(this.header.length + page * (PAGE_BYTES + CHECKSUM_BYTES), length + CHECKSUM_BYTES);
    if (!bytes.subarray(length).equals(pageChecksum(this.header, page, bytes.subarray(0, length))))
      throw new UnusableIndex(`Page ${page} of the index does not match its checksum.`);
    return bytes.subarray(position % PAGE_BYTES, length);
  }
}
