import { setTimeout as sleep } from 'node:timers/promises';
import { type ProbeEcho, PROXY_PROBE } from '../../shared/api/diagnosis.js';
import { SluiceError } from '../../shared/errors.js';
import type { GatewaySettings } from '../../shared/node/settings.js';
import { bodyHeaders } from '../downloads/headers.js';
import type { Guards } from '../guards/guards.js';
import { readBody } from '../http/body.js';
import type { Exchange } from '../http/exchange.js';
import { isTrusted, originOf } from '../http/proxies.js';

/** Enough for a proxy to think of compressing it, and too little to fill its buffer. */
const FIRST_HALF = ' '.repeat(2000);

/** Says what it saw of the request, with a download's headers. */
export async function answerProxyProbe(
  { guards, settings }: { guards: Guards; settings: GatewaySettings },
  exchange: Exchange,
): Promise<void> {
  await guards.check(exchange.requireCredential());
  await readBody(exchange, settings, () =>
    exchange.received > PROXY_PROBE.bytes ? Promise.reject(tooLarge()) : undefined,
  );
  const { remoteAddress: peer = '', localPort: port = 0 } = exchange.req.socket;
  const echo: ProbeEcho = {
    uri: exchange.req.url ?? '',
    bodyMs: performance.now() - exchange.startedAt,
    publicUrl: originOf(exchange, settings),
    peer,
    port,
    isPeerTrusted: isTrusted(peer, settings.trustedProxies),
    hasForwardedFor: exchange.header('x-forwarded-for') !== undefined,
    requestId: exchange.requestId,
  };
  const json = JSON.stringify(echo);
  exchange.writeHead(200, bodyHeaders(FIRST_HALF.length + Buffer.byteLength(json)));
  exchange.res.write(FIRST_HALF);
  await sleep(PROXY_PROBE.pauseMs);
  exchange.res.end(json);
}

function tooLarge(): SluiceError {
  return new SluiceError('too_large', `A probe may have at most ${PROXY_PROBE.bytes} bytes.`);
}
