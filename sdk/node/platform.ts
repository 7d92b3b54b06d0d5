import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import type { Readable } from 'node:stream';
import { connect as connectTls, rootCertificates } from 'node:tls';
import { codeOf } from '../../shared/errors.js';
import { KiB } from '../../shared/limits.js';
import { proxyAgent } from '../../shared/node/proxy.js';
import { SluiceClientError } from '../errors.js';
import type { Platform } from '../platform.js';
import type { RequestBody } from '../source.js';

/** The high-water mark that undici gives its sockets. */
const SOCKET_BUFFER_BYTES = 64 * KiB;
const HANDSHAKE_MS = 5000;

function readAuthorities(caFile: string): string[] {
  let pem: string;
  try {
    pem = readFileSync(caFile, 'utf8');
  } catch (error) {
    throw new SluiceClientError('invalid_argument', `Cannot read the CA file ${caFile} (${codeOf(error) ?? 'error'}).`);
  }
  if (pem.includes('-----BEGIN CERTIFICATE-----')) return [...rootCertificates, pem];
  throw new SluiceClientError('invalid_argument', `The CA file ${caFile} holds no certificate in PEM form.`);
}

/**
 * undici takes an async iterable, though its types do not say so, and unlike a stream that is never read ahead. It
 * waits for a chunk to leave only if that fills the socket's buffer, so a shorter one must be a copy.
 */
function requestBody(body: RequestBody): Readable;
async function* requestBody(body: RequestBody): AsyncIterable<Uint8Array> {
  for await (const chunk of body.chunks()) yield chunk.length < SOCKET_BUFFER_BYTES ? Buffer.from(chunk) : chunk;
}

/** The check is stated, so that NODE_TLS_REJECT_UNAUTHORIZED cannot switch it off. */
function trustOf(caFile: string | undefined): { rejectUnauthorized: true; ca?: string[] } {
  return { rejectUnauthorized: true, ...(caFile && { ca: readAuthorities(caFile) }) };
}

export function nodePlatform(caFile: string | undefined): Platform {
  const dispatcher = proxyAgent({ connect: trustOf(caFile), headersTimeout: 0, bodyTimeout: 0 });
  return {
    streamsUploads: true,
    reachesSites: true,

    async send({ method, url, headers, body, signal }) {
      const { origin, pathname, search } = new URL(url);
      const response = await dispatcher.request({
        origin,
        path: pathname + search,
        method,
        signal,
        headers: body ? { ...headers, 'content-length': String(body.size) } : headers,
        body: body ? requestBody(body) : null,
      });
      return { status: response.statusCode, header: (name) => response.headers[name]?.toString(), body: response.body };
    },

    createSha256() {
      const hash = createHash('sha256');
      return Promise.resolve({ update: (chunk) => void hash.update(chunk), hex: () => hash.digest('hex') });
    },
  };
}

/** When the certificate at this address expires. Undefined where that can be reached only through a forward proxy. */
export async function certificateEnd({ hostname, port }: URL, caFile: string | undefined): Promise<number | undefined> {
  const host = hostname.replace(/^\[|\]$/g, '');
  const socket = connectTls({
    ...trustOf(caFile),
    host,
    port: Number(port || 443),
    ...(!isIP(host) && { servername: host }),
  });
  try {
    await once(socket, 'secureConnect', { signal: AbortSignal.timeout(HANDSHAKE_MS) });
    return Date.parse(socket.getPeerCertificate().valid_to);
  } catch {
    return undefined;
  } finally {
    socket.destroy();
  }
}
