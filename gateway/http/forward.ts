import type { IncomingHttpHeaders } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { isReason, SluiceError } from '../../shared/errors.js';
import { COMPLETE_WAIT_MS, KiB, MAX_JSON_BYTES, MAX_POLL_SECONDS, MiB } from '../../shared/limits.js';
import { PRINCIPAL_HEADER } from '../../shared/node/cluster-secret.js';
import type { Gateway } from '../gateway.js';
import { readBody } from './body.js';
import { ClientGone, type Exchange } from './exchange.js';
import { originOf } from './origin.js';

/** Only these reach control, so a client can neither pose as a gateway nor name another client's address. */
const REQUEST_HEADERS = ['authorization', 'content-type', 'accept', 'if-match', 'if-none-match', 'idempotency-key'];
const HOP_HEADERS = new Set([
  'connection',
  'keep-alive',
  'transfer-encoding',
  'date',
  'x-request-id',
  PRINCIPAL_HEADER,
]);

function tooLarge(): SluiceError {
  return new SluiceError(
    'too_large',
    `A JSON body may have at most ${MAX_JSON_BYTES} bytes. Files go to the raw routes.`,
  );
}

/** Bodies are held before anyone has checked a key, so all of them together are bounded. */
const MAX_HELD_BYTES = 16 * MiB;
const SMALL_CALL_BYTES = 16 * KiB;
const SILENCE_MS = 15_000;
let heldBytes = 0;

/** How long control may take to begin its answer. Only a call that asks to wait gets more than a few seconds. */
function patienceMs({ path, search }: Exchange): number {
  if (path.endsWith('/complete')) return SILENCE_MS + COMPLETE_WAIT_MS;
  return SILENCE_MS + (search.includes('waitSeconds=') ? MAX_POLL_SECONDS * 1000 : 0);
}

async function readSmallBody(gateway: Gateway, exchange: Exchange): Promise<Buffer | null> {
  const { declaredSize } = exchange;
  if (declaredSize === 0) return null;
  if ((declaredSize ?? 0) > MAX_JSON_BYTES) throw tooLarge();
  const chunks: Buffer[] = [];
  try {
    await readBody(exchange, gateway.settings, (chunk) => {
      heldBytes += chunk.length;
      if (exchange.received > MAX_JSON_BYTES) return Promise.reject(tooLarge());
      // An ordinary call fits one chunk, and gets through however many large ones are held.
      if (heldBytes > MAX_HELD_BYTES && exchange.received > SMALL_CALL_BYTES) {
        return Promise.reject(
          new SluiceError('overloaded', 'Too many large JSON bodies are arriving. Try again shortly.'),
        );
      }
      chunks.push(chunk);
      return undefined;
    });
  } finally {
    heldBytes -= exchange.received;
  }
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
  const answer = await gateway.control.forward(
    { address: exchange.address, requestId: exchange.requestId, origin: originOf(exchange, gateway.settings) },
    {
      method: req.method ?? 'GET',
      path: search === '' ? path : `${path}?${search}`,
      headers,
      body,
      headersTimeout: patienceMs(exchange),
      signal: abandoned.signal,
    },
  );
  const { [PRINCIPAL_HEADER]: principal, 'x-error-reason': reason } = answer.headers;
  exchange.principal = principal?.toString();
  if (isReason(reason)) exchange.reason = reason;
  const passed = Object.entries(answer.headers).filter(([name]) => !HOP_HEADERS.has(name));
  exchange.writeHead(answer.statusCode, Object.fromEntries(passed));
  await pipeline(answer.body, res);
}
