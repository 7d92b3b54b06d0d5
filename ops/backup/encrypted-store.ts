import { type PlacedSegment, placeSegments, sizeOf, slicesOf } from '../../shared/node/store/segments.js';
import type { BlobReader, Folder, Store, Writer } from '../../shared/node/store/store.js';
import {
  CHUNK_BYTES,
  decryptedSize,
  encryptedSize,
  type FileCipher,
  PREAMBLE_BYTES,
  TAG_BYTES,
  type VaultKey,
} from './age.js';

const SEALED_BYTES = CHUNK_BYTES + TAG_BYTES;

/** The last chunk is sealed in another way, so a full one is held back until more comes. */
class EncryptingWriter implements Writer {
  #unwritten: Uint8Array[];
  #held = Buffer.alloc(0);
  #index = 0;

  constructor(
    private readonly inner: Writer,
    private readonly cipher: FileCipher,
  ) {
    this.#unwritten = [cipher.preamble];
  }

  async write(bytes: Uint8Array): Promise<void> {
    for (this.#held = Buffer.concat([this.#held, bytes]); this.#held.length > CHUNK_BYTES;) {
      this.#unwritten.push(...this.cipher.seal(this.#held.subarray(0, CHUNK_BYTES), this.#index++, false));
      this.#held = this.#held.subarray(CHUNK_BYTES);
    }
    if (this.#index > 0) await this.inner.write(Buffer.concat(this.#unwritten.splice(0)));
  }

  async finish(): Promise<void> {
    await this.inner.write(Buffer.concat([...this.#unwritten, ...this.cipher.seal(this.#held, this.#index, true)]));
    await this.inner.finish();
  }

  close(): Promise<void> {
    return this.inner.close();
  }
}

class DecryptingReader implements BlobReader {
  readonly size: number;
  #open: { segment: PlacedSegment; reader: BlobReader; cipher?: FileCipher } | undefined;

  constructor(
    private readonly inner: Store,
    private readonly key: VaultKey,
    private readonly segments: readonly PlacedSegment[],
  ) {
    this.size = sizeOf(segments);
  }

  async read(target: Uint8Array, position: number): Promise<void> {
    for (const { segment, offset, slice } of slicesOf(this.segments, target, position))
      await this.#readWithin(segment, slice, offset);
  }

  async close(): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    await open?.reader.close();
  }

  async #readWithin(segment: PlacedSegment, target: Uint8Array, offset: number): Promise<void> {
    const size = encryptedSize(segment.size);
    if (this.#open?.segment !== segment) await this.close();
    const open = (this.#open ??= { segment, reader: this.inner.read(placeSegments([{ key: segment.key, size }])) });
    async function bytesBetween(start: number, end: number): Promise<Buffer> {
      const bytes = Buffer.allocUnsafe(Math.min(end, size) - start);
      await open.reader.read(bytes, start);
      return bytes;
    }
    open.cipher ??= await this.key.openFile(await bytesBetween(0, PREAMBLE_BYTES));

    const [first, end] = [Math.floor(offset / CHUNK_BYTES), Math.ceil((offset + target.length) / CHUNK_BYTES)];
    const sealed = await bytesBetween(PREAMBLE_BYTES + first * SEALED_BYTES, PREAMBLE_BYTES + end * SEALED_BYTES);
    for (let [index, done] = [first, 0]; index < end; index++) {
      const start = (index - first) * SEALED_BYTES;
      const isLast = (index + 1) * CHUNK_BYTES >= segment.size;
      const chunk = open.cipher.open(sealed.subarray(start, start + SEALED_BYTES), index, isLast);
      done += chunk.copy(target, done, offset + done - index * CHUNK_BYTES);
    }
  }
}

function encryptedFolder(inner: Folder, key: VaultKey): Folder {
  return {
    name: inner.name,
    async read(name) {
      const armored = await inner.read(name);
      // No file of a vault is empty, so its reader takes this one for damaged.
      return armored && key.decryptText(armored).catch(() => Buffer.alloc(0));
    },
    write: async (name, text) => inner.write(name, await key.encryptToText(text)),
    list: (prefix) => inner.list(prefix),
    isEmpty: (apartFrom) => inner.isEmpty(apartFrom),
    remove: (name) => inner.remove(name),
  };
}

/** A store in which each object, sidecar and named file is a file of age's. All sizes are those before encryption. */
export function encryptedStore(inner: Store, key: VaultKey): Store {
  const store: Store = {
    location: inner.location,
    folder: encryptedFolder(inner.folder, key),
    get openReads() {
      return inner.openReads;
    },
    async create(name) {
      const cipher = await key.newFile();
      return new EncryptingWriter(await inner.create(name), cipher);
    },
    read: (segments) => new DecryptingReader(inner, key, segments),
    async readHead(name, most) {
      const found = await store.inspect(name);
      // It is read all the same, for the error that says why it is missing.
      const reader = store.read(placeSegments([{ key: name, size: found?.size ?? most }]));
      const head = Buffer.alloc(Math.min(reader.size, most));
      await reader.read(head, 0).finally(() => reader.close());
      return head;
    },
    writeSidecar: async (name, sidecar, bytes) => inner.writeSidecar(name, sidecar, await key.encrypt(bytes)),
    async readSidecar(name, sidecar, start = 0, most = Infinity) {
      const bytes = await inner.readSidecar(name, sidecar);
      return bytes.length === 0 ? bytes : (await key.decrypt(bytes)).subarray(start, start + most);
    },
    async inspect(name) {
      const found = await inner.inspect(name);
      return found && { ...found, size: decryptedSize(found.size) };
    },
    prepare: () => inner.prepare(),
    move: (from, to) => inner.move(from, to),
    settle: (names) => inner.settle(names),
    uncache: (name) => inner.uncache(name),
    list: (most) => inner.list(most),
    remove: (names) => inner.remove(names),
    freeBytes: () => inner.freeBytes(),
  };
  return store;
}
