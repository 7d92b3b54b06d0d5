import type { S3Address } from '../../store-address.js';
import type { Folder } from '../store.js';
import { isNoSuchKey, S3Client } from './client.js';

/** Reading the stamp is a gateway's health check, which must not take long to fail. */
const READ_RETRY_MS = 2000;
const READ_TIMEOUT_MS = 10_000;

export class S3Folder implements Folder {
  readonly name: string;

  constructor(
    address: S3Address,
    private readonly client = new S3Client(address),
  ) {
    this.name = address.name;
  }

  read(path: string): Promise<Buffer | undefined> {
    const signal = AbortSignal.timeout(READ_TIMEOUT_MS);
    return this.client
      .call({ method: 'GET', path, signal }, { forMs: READ_RETRY_MS, until: signal })
      .catch((error: unknown) => {
        if (isNoSuchKey(error)) return undefined;
        throw error;
      });
  }

  write(path: string, text: string): Promise<void> {
    return this.client.put(path, Buffer.from(text));
  }

  async list(prefix: string): Promise<string[]> {
    const names: string[] = [];
    for await (const { path } of this.client.list(prefix, '/')) names.push(path);
    return names;
  }

  /** Consoles show a folder by an empty object whose name ends in a slash. */
  async isEmpty(apartFrom: readonly string[]): Promise<boolean> {
    for await (const { path, size } of this.client.list('')) {
      const isFolder = size === 0 && (path === '' || path.endsWith('/'));
      if (!isFolder && !apartFrom.includes(path)) return false;
    }
    return true;
  }

  /** Google's server answers 404 for an object that is not there. */
  async remove(path: string): Promise<void> {
    await this.client.call({ method: 'DELETE', path }).catch((error: unknown) => {
      if (!isNoSuchKey(error)) throw error;
    });
  }
}
