import { createSHA256 } from 'hash-wasm';
import type { Platform } from './platform.js';

/** Safari's streams cannot be read with `for await`. */
async function* chunksOf(stream: ReadableStream<Uint8Array> | null): AsyncGenerator<Uint8Array> {
  if (!stream) return;
  const reader = stream.getReader();
  for (let step = await reader.read(); !step.done; step = await reader.read()) yield step.value;
}

export const webPlatform: Platform = {
  streamsUploads: false,
  reachesSites: false,

  async send({ method, url, headers, body, signal }) {
    if (body && !body.blob) throw new TypeError('fetch can send only a Blob');
    const response = await fetch(url, { method, headers, body: body?.blob ?? null, signal, redirect: 'manual' });
    return {
      status: response.status,
      header: (name) => response.headers.get(name) ?? undefined,
      body: chunksOf(response.body),
    };
  },

  async createSha256() {
    const hash = await createSHA256();
    return { update: (chunk) => void hash.update(chunk), hex: () => hash.digest('hex') };
  },
};
