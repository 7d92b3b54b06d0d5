// The console and the client in one file. A gateway serves them itself, and to anyone, so they need no control.
import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import { LRUCache } from 'lru-cache';
import { routeNotFound } from '../../shared/api/error-response.js';
import type { Exchange } from '../http/exchange.js';

const BUILD = new URL('../../', import.meta.url);
const CLIENT = 'client/sluice.cjs';
const CONSOLE_TYPES = new Map([
  ['index.html', 'text/html'],
  ['console.js', 'text/javascript'],
  ['index.css', 'text/css'],
  ['icon.svg', 'image/svg+xml'],
  ['licences.txt', 'text/plain'],
]);

const HEADERS = {
  // WebAssembly hashes the files.
  'Content-Security-Policy':
    "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  'X-Content-Type-Options': 'nosniff',
  'Referrer-Policy': 'no-referrer',
  'Cross-Origin-Opener-Policy': 'same-origin',
  'Cache-Control': 'no-cache',
  Vary: 'Accept-Encoding',
};

interface File {
  plain: Buffer;
  gzipped: Buffer;
  sha256: string;
}

const files = new LRUCache<string, File>({
  max: CONSOLE_TYPES.size + 1,
  async fetchMethod(path) {
    const plain = await readFile(new URL(path, BUILD));
    return { plain, gzipped: await promisify(gzip)(plain), sha256: createHash('sha256').update(plain).digest('hex') };
  },
});

export async function answerConsole(exchange: Exchange, [, path = '']: RegExpExecArray): Promise<void> {
  const name = path || 'index.html';
  const type = CONSOLE_TYPES.get(name);
  if (type === undefined) throw routeNotFound();
  await answerFile(exchange, `console/${name}`, type);
}

export function answerClient(exchange: Exchange): Promise<void> {
  return answerFile(exchange, CLIENT, 'text/plain');
}

export async function answerClientHash(exchange: Exchange): Promise<void> {
  const line = `${(await files.forceFetch(CLIENT)).sha256}  sluice.cjs\n`;
  exchange.writeHead(200, { ...HEADERS, 'Content-Type': 'text/plain; charset=utf-8', 'Content-Length': line.length });
  exchange.res.end(line);
}

async function answerFile(exchange: Exchange, path: string, type: string): Promise<void> {
  const { plain, gzipped, sha256 } = await files.forceFetch(path);
  const tag = `W/"${sha256}"`;
  const body = /\bgzip\b(?!;\s*q=0(\.0*)?\s*(,|$))/.test(exchange.header('accept-encoding') ?? '') ? gzipped : plain;
  exchange.writeHead(exchange.header('if-none-match') === tag ? 304 : 200, {
    ...HEADERS,
    ...(body === gzipped && { 'Content-Encoding': 'gzip' }),
    'Content-Type': `${type}; charset=utf-8`,
    'Content-Length': body.length,
    ETag: tag,
  });
  exchange.res.end(body);
}

export function leadToConsole(exchange: Exchange): void {
  exchange.writeHead(302, { Location: '/console/', 'Content-Length': 0 });
  exchange.res.end();
}
