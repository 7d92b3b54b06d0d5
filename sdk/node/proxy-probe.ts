import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Concern, ProbeEcho, PROXY_PROBE } from '../../shared/api/diagnosis.js';
import { SluiceHttpError, SluiceNetworkError, UNEXPECTED_RESPONSE } from '../errors.js';
import type { Connection } from '../http/connection.js';
import { parseJson } from '../http/replies.js';

/** A proxy that decodes or normalises a URI changes this one. */
const AWKWARD_PATH = 'a%2Fb//c%2Bd%2520';

function problem(message: string, remedy: string, level: Concern['level'] = 'problem'): Concern {
  return { check: 'proxy', level, message, remedy };
}

async function* halves(): AsyncGenerator<Uint8Array> {
  const half = new Uint8Array(PROXY_PROBE.bytes / 2);
  yield half;
  await sleep(PROXY_PROBE.pauseMs);
  yield half;
}

/** What the proxy and the gateway must be told of each other. */
function* settingConcerns(echo: ProbeEcho, baseUrl: string, requestId: string): Generator<Concern> {
  const { publicUrl = 'nothing', peer, port, isPeerTrusted, hasForwardedFor } = echo;
  const isDirect = !hasForwardedFor && new URL(baseUrl).port === String(port);
  if (publicUrl !== baseUrl) {
    const remedy = isDirect
      ? `To test the way that clients take, run this with --base-url ${publicUrl}.`
      : 'Set SLUICE_PUBLIC_URL to the address that clients use.';
    yield problem(`URLs in answers begin with ${publicUrl}, but this client came by ${baseUrl}.`, remedy, 'warning');
  }
  if (isDirect) return;
  if (hasForwardedFor !== isPeerTrusted) {
    const [cause, remedy] = hasForwardedFor
      ? ['is not trusted', 'Add its address to SLUICE_TRUSTED_PROXIES.']
      : ['does not name them', "Have it add the client's address to X-Forwarded-For."];
    yield problem(`All clients count as one, since the proxy at ${peer} ${cause}.`, remedy, 'warning');
  }
  if (echo.requestId === requestId)
    yield problem(
      'Clients can choose the request id in the logs.',
      'Have the proxy replace or remove X-Request-Id.',
      'warning',
    );
}

async function* probe(connection: Connection, signal: AbortSignal | undefined): AsyncGenerator<Concern> {
  const [requestId, path] = [randomUUID(), PROXY_PROBE.path + AWKWARD_PATH];
  const headers = { 'accept-encoding': 'gzip', 'x-request-id': requestId };
  const body = { size: PROXY_PROBE.bytes, chunks: halves };
  const reply = await connection.send({ method: 'PUT', path, headers, body, signal });
  const chunks: Uint8Array[] = [];
  let firstAt: number | undefined;
  for await (const chunk of reply.body) {
    firstAt ??= performance.now();
    chunks.push(chunk);
  }
  if (reply.header('content-encoding') !== undefined) {
    yield problem(
      'A proxy compresses downloads, so they cannot be resumed.',
      'Turn that off, in nginx with "gzip off". Then check again, since this hides other faults.',
    );
    return;
  }
  if (performance.now() - (firstAt ?? 0) < PROXY_PROBE.pauseMs / 2)
    yield problem(
      'A proxy buffers downloads, which defeats fair sharing.',
      'Turn that off, in nginx with "proxy_buffering off".',
    );
  const echo = ProbeEcho.safeParse(parseJson(Buffer.concat(chunks).toString())).data;
  if (!echo) {
    yield problem('Something other than Sluice answered an upload.', 'Have the proxy pass every path and method on.');
    return;
  }
  if (echo.bodyMs < PROXY_PROBE.pauseMs / 4)
    yield problem(
      'A proxy buffers uploads, so a large one fills its disk.',
      'Turn that off, in nginx with "proxy_request_buffering off".',
    );
  if (!echo.uri.endsWith(path))
    yield problem(
      'A proxy rewrites URIs, so some names reach another file.',
      'Pass the URI on unchanged. In nginx, put no path after the host in proxy_pass.',
    );
  yield* settingConcerns(echo, connection.baseUrl, requestId);
}

/** Sends one request that shows what stands between this client and a gateway. */
export async function proxyConcerns(connection: Connection, signal: AbortSignal | undefined): Promise<Concern[]> {
  const concerns: Concern[] = [];
  try {
    for await (const concern of probe(connection, signal)) concerns.push(concern);
    return concerns;
  } catch (error) {
    const isProxys =
      error instanceof SluiceHttpError
        ? error.code === UNEXPECTED_RESPONSE || error.status === 413
        : error instanceof SluiceNetworkError;
    if (!isProxys) throw error;
    const remedy =
      'Have the proxy pass on a PUT of any size, in nginx with "client_max_body_size 0". Then check again, since this hides other faults.';
    return [problem('An upload of 2 MiB does not get through to Sluice.', remedy)];
  }
}
