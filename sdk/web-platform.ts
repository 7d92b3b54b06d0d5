import { createSHA256 } from 'hash-wasm';
import type { HttpRequest, HttpResponse, Platform } from './platform.js';
import { onAbort } from './timers.js';

/** Safari's streams cannot be read with `for await`. */
async function* chunksOf(stream: ReadableStream<Uint8Array> | null): AsyncGenerator<Uint8Array> {
  if (!stream) return;
  const reader = stream.getReader();
  for (let step = await reader.read(); !step.done; step = await reader.read()) yield step.value;
}

/** What is used of it. Node and service workers have none. */
declare const XMLHttpRequest:
  | (new () => Record<'onload' | 'onerror' | 'onabort', () => void> & {
      upload: { onprogress: (event: { loaded: number }) => void };
      responseType: string;
      responseURL: string;
      response: Blob;
      status: number;
      open(method: string, url: string): void;
      setRequestHeader(name: string, value: string): void;
      getResponseHeader(name: string): string | null;
      send(body: Blob | undefined): void;
      abort(): void;
    })
  | undefined;

/** Unlike `fetch`, this tells how much of a body has gone. It cannot refuse a redirect, so it reports one as `fetch` would. */
function sendWatched(
  request: InstanceType<NonNullable<typeof XMLHttpRequest>>,
  { method, url, headers, body, signal }: HttpRequest,
): Promise<HttpResponse> {
  return new Promise((resolve, reject) => {
    request.open(method, url);
    request.responseType = 'blob';
    for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
    request.upload.onprogress = ({ loaded }) => body?.onSent?.(loaded);
    request.onerror = request.onabort = () => reject(new TypeError('The request failed'));
    request.onload = () =>
      resolve({
        status: request.responseURL === new URL(url).href ? request.status : 0,
        header: (name) => request.getResponseHeader(name) ?? undefined,
        body: chunksOf(request.response.stream()),
      });
    request.send(body?.blob);
    onAbort(signal, () => request.abort());
  });
}

export const webPlatform: Platform = {
  streamsUploads: false,
  reachesSites: false,

  async send(request) {
    const { method, url, headers, body, signal } = request;
    if (body && !body.blob) throw new TypeError('fetch can send only a Blob');
    if (body?.onSent && typeof XMLHttpRequest !== 'undefined') return sendWatched(new XMLHttpRequest(), request);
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
