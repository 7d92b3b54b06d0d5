import { certificateFaultOf, codeOf } from '../../shared/errors.js';
import { KiB } from '../../shared/limits.js';
import { SluiceNetworkError } from '../errors.js';
import type { HttpRequest, HttpResponse, Platform } from '../platform.js';
import type { RequestBody } from '../source.js';
import { onAbort, Watchdog } from '../timers.js';

/** An upload whose progress cannot be seen is given the time that it would take at this rate. */
const UNSEEN_UPLOAD_BYTES_PER_SECOND = 16 * KiB;
/** An upload is seen to move in steps of this size, which must fit the timeout also on a slow link. */
const WATCHED_BYTES = 256 * KiB;

const CAUSES: Record<string, string> = {
  ECONNREFUSED: 'nothing listens there',
  ENOTFOUND: 'the host name is unknown',
  ECONNRESET: 'it was cut',
  EPIPE: 'it was cut',
  UND_ERR_SOCKET: 'it was cut',
  UND_ERR_RES_CONTENT_LENGTH_MISMATCH: 'it was cut',
  UND_ERR_CONNECT_TIMEOUT: 'the host does not answer',
  ERR_SSL_WRONG_VERSION_NUMBER: 'the server does not speak HTTPS',
};

export interface Reply extends HttpResponse {
  /** Drops the connection. Needed only when `body` is not iterated. */
  close(): void;
}

/** Takes only the error's code: its message and fields may quote what was sent or received. */
function networkError(origin: string, error: unknown): SluiceNetworkError {
  const code = codeOf(error) ?? codeOf(error instanceof Error ? error.cause : undefined);
  if (certificateFaultOf(error)) {
    const advice =
      "Check the host name, and for a private authority set SLUICE_CA_FILE to the authority's certificate.";
    return new SluiceNetworkError(
      'untrusted_certificate',
      `The certificate of ${origin} is not trusted (${code}). ${advice}`,
    );
  }
  const cause = code === undefined ? '' : `: ${CAUSES[code] ?? code}`;
  return new SluiceNetworkError('connection_failed', `The connection to ${origin} failed${cause}.`);
}

/**
 * Makes one request, and ends it when no byte moves for `timeoutMs`. Time spent waiting for the request's own source,
 * or for the reader of the answer, does not count.
 */
export async function attempt(
  platform: Platform,
  request: Omit<HttpRequest, 'signal'>,
  timeoutMs: number,
  signal: AbortSignal | undefined,
): Promise<Reply> {
  signal?.throwIfAborted();
  const { origin } = new URL(request.url);
  const controller = new AbortController();
  const watchdog = new Watchdog(() => {
    end(new SluiceNetworkError('timeout', `No byte moved to or from ${origin} for ${timeoutMs / 1000} s.`));
  });
  const stopListening = onAbort(signal, () => end(signal?.reason));
  let answered = false;

  /** The first reason wins, so a failed source or an abort is not reported as the cut connection that it causes. */
  function end(reason?: unknown): void {
    watchdog.stop();
    stopListening();
    controller.abort(reason);
  }

  /** A refusal can come while the body is still going out, and from then on the answer is what is timed. */
  function awaitSource(): void {
    if (!answered) watchdog.pause();
  }

  async function* sending(body: RequestBody): AsyncGenerator<Uint8Array> {
    try {
      awaitSource();
      for await (const chunk of body.chunks()) {
        for (let start = 0; start < chunk.length; start += WATCHED_BYTES) {
          watchdog.expireIn(timeoutMs);
          yield chunk.subarray(start, start + WATCHED_BYTES);
        }
        awaitSource();
      }
      watchdog.expireIn(timeoutMs);
    } catch (error) {
      end(error);
      throw error;
    }
  }

  async function* receiving(body: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    try {
      watchdog.expireIn(timeoutMs);
      for await (const chunk of body) {
        watchdog.pause();
        yield chunk;
        watchdog.expireIn(timeoutMs);
      }
    } catch (error) {
      end(networkError(origin, error));
      throw controller.signal.reason;
    } finally {
      end();
    }
  }

  const { body } = request;
  const unseenBytes = platform.streamsUploads ? 0 : (body?.size ?? 0);
  watchdog.expireIn(timeoutMs + (unseenBytes / UNSEEN_UPLOAD_BYTES_PER_SECOND) * 1000);
  try {
    const watched = body && { ...body, chunks: () => sending(body) };
    const response = await platform.send({ ...request, body: watched, signal: controller.signal });
    answered = true;
    watchdog.pause();
    return { ...response, body: receiving(response.body), close: () => end() };
  } catch (error) {
    end(networkError(origin, error));
    throw controller.signal.reason;
  }
}
