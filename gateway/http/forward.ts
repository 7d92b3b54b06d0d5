import type { IncomingHttpHeaders } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { SluiceError } from '../../shared/errors.js';
import { MAX_JSON_BYTES } from '../../shared/limits.js';
import type { Gateway } from '../gateway.js';
import { readBody } from './body.js';
import { ClientGone, type Exchange } from './exchange.js';

/** Only these reach control, so a client can neither pose as a gateway nor name another client's address. */
const REQUEST_HEADERS = ['authorization', 'content-type', 'accept', 'if-match', 'if-none-match', 'idempotency-key'];
const HOP_HEADERS = new Set(['connection', 'keep-alive', 'transfer-encoding', 'date', 'x-request-id']);

function tooLarge(): SluiceError {
  return new SluiceError(
    'too_large',
    `A JSON body may have at most ${MAX_JSON_BYTES} bytes. Files go to the raw routes.`,
  );
}

async function readSmallBody(gateway: Gateway, exchange: Exchange): Promise<Buffer | null> {
  const { declaredSize } = exchange;
  if (declaredSize === 0) return null;
  if ((declaredSize ?? 0) > MAX_JSON_BYTES) throw tooLarge();
  const chunks: Buffer[] = [];
  await readBody(exchange, gateway.settings, (chunk) => {
    if (exchange.received > MAX_JSON_BYTES) return Promise.reject(tooLarge());
    chunks.push(chunk);
    return undefined;
  });
  return Buffer.concat(chunks);
}

/** Passes a call of the JSON API to control, and its answer back. */
export async function forward(gateway: Gateway, exchange: Exchange): Promise<void> {
  const { req, res, path, search } = exchange;
  const body = await readSmallBody(gateway, exchange);
  const headers: IncomingHttpHeaders = {};
  for (const name of REQUEST_HEADERS) headers[name] = req.headers[name];

  const abandoned = new AbortController();
  res.once('close', () => abandoned.abort(new ClientGone()));
  const answer = await gateway.control.forward(exchange, {
    method: req.method ?? 'GET',
    path: search === '' ? path : `${path}?${search}`,
    headers,
    body,
    signal: abandoned.signal,
  });
  const passed = Object.entries(answer.headers).filter(([name]) => !HOP_HEADERS.has(name));
  exchange.writeHead(answer.statusCode, Object.fromEntries(passed));
  await pipeline(answer.body, res);
}
