import type { TransferOptions } from './options.js';
import type { ByteSource, RequestBody } from './source.js';

export interface HttpRequest {
  method: string;
  url: string;
  headers: Record<string, string>;
  body: RequestBody | undefined;
  /** Also ends the answer's body. */
  signal: AbortSignal;
}

export interface HttpResponse {
  readonly status: number;
  /** `name` is in lower case. */
  header(name: string): string | undefined;
  readonly body: AsyncIterable<Uint8Array>;
}

export interface Sha256 {
  update(chunk: Uint8Array): void;
  /** Ends the hash. */
  hex(): string;
}

/** All that differs between Node and a browser. */
export interface Platform {
  /** Makes one request, with no redirect, retry or timeout of its own. It is done with one chunk before it takes the next. */
  send(request: HttpRequest): Promise<HttpResponse>;
  /** Whether `send` takes a body chunk by chunk as it goes out, which shows that the upload is moving. */
  readonly streamsUploads: boolean;
  /** A page may talk only to the origins that allow it. */
  readonly reachesSites: boolean;
  createSha256(): Promise<Sha256>;
}

/** Reads all of `source` into a hash that is left open for more. */
export async function hashSource(platform: Platform, source: ByteSource, options: TransferOptions): Promise<Sha256> {
  const hash = await platform.createSha256();
  let doneBytes = 0;
  for await (const chunk of source.chunks()) {
    options.signal?.throwIfAborted();
    hash.update(chunk);
    doneBytes += chunk.length;
    options.onProgress?.({ phase: 'hashing', doneBytes, totalBytes: source.size });
  }
  return hash;
}
