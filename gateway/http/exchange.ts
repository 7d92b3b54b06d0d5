import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { TLSSocket } from 'node:tls';
import { credentialMissing, credentialOf, NO_CREDENTIAL } from '../../shared/credentials.js';
import { errorResponse } from '../../shared/api/error-response.js';
import type { Reason, SluiceError } from '../../shared/errors.js';
import { parseQuery } from '../../shared/input.js';
import type { Client } from '../../shared/internal/call.js';
import { MiB } from '../../shared/limits.js';
import { PRINCIPAL_HEADER } from '../../shared/node/cluster-secret.js';

/** Some clients send their whole body before they read, and closing early would reset the answer away. */
const MAX_DRAINED_BYTES = 128 * MiB;
const MAX_DRAIN_MS = 5000;

/** In this spelling, they hold a path of this gateway's own making. */
const OWN_PATH_HEADERS = ['Location', 'Content-Location'];

/** The client closed the connection, so there is nobody to answer. */
export class ClientGone extends Error {
  override readonly name = 'ClientGone';
}

/** One request and its answer. */
export class Exchange {
  readonly path: string;
  readonly search: string;
  readonly startedAt = performance.now();
  /** When the answer's head was written. */
  answeredAt: number | undefined;
  /** Its id in the OpenAPI document, where it has one. */
  operation = 'other';
  /** Set once control has accepted the credential. */
  principal: string | undefined;
  /** Of a download, whose path may name another one later. */
  artifactId: string | undefined;
  /** Of a request that a site has passed on: its name, and where the client reaches it. */
  site: { name: string; origin: string | undefined } | undefined;
  reason: Reason | undefined;
  received = 0;
  sent = 0;
  #credential: string | undefined;
  #query: Record<string, string | string[]> | undefined;
  #interruption: SluiceError | undefined;
  #onInterrupt: ((cause: Error) => void) | undefined;

  constructor(
    readonly req: IncomingMessage,
    readonly res: ServerResponse,
    public requestId: string,
    public address: string,
    private expectsContinue: boolean,
    /** The path under which the client reaches Sluice. A proxy may have taken it off the request already. */
    public basePath = '',
  ) {
    // Some clients send a name's UTF-8 unescaped, which Node hands over as Latin-1.
    const url = (req.url ?? '')
      .replace(/^https?:\/\/[^/?]*/i, '')
      .replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16)}`);
    const mark = url.indexOf('?');
    const path = mark < 0 ? url : url.slice(0, mark);
    this.path = basePath !== '' && `${path}/`.startsWith(`${basePath}/`) ? path.slice(basePath.length) || '/' : path;
    this.search = mark < 0 ? '' : url.slice(mark + 1);
  }

  get client(): Client {
    return { credential: this.requireCredential(), address: this.address, requestId: this.requestId };
  }

  get query(): Record<string, string | string[]> {
    return (this.#query ??= parseQuery(this.search));
  }

  get gone(): boolean {
    return this.req.socket.destroyed;
  }

  /** The size of the body, unless it is chunked. */
  get declaredSize(): number | undefined {
    return this.header('transfer-encoding') === undefined ? Number(this.header('content-length') ?? 0) : undefined;
  }

  header(name: string): string | undefined {
    const value = this.req.headers[name];
    return Array.isArray(value) ? value.join(', ') : value;
  }

  /** `NO_CREDENTIAL` if it has none. One that is malformed is refused. */
  get credential(): string {
    return (this.#credential ??= credentialOf(this.header('authorization'), this.query.token));
  }

  /** Whether it tries to do without a credential. */
  get isPublic(): boolean {
    return this.req.headers.authorization === undefined && this.credential === NO_CREDENTIAL;
  }

  requireCredential(): string {
    if (this.credential === NO_CREDENTIAL) throw credentialMissing();
    return this.credential;
  }

  credentialIfAny(): string | undefined {
    try {
      return this.requireCredential();
    } catch {
      return undefined;
    }
  }

  /** Ends a request from outside: with this error while it can still be answered, and otherwise with a cut. */
  interrupt(error: SluiceError): void {
    this.#interruption ??= error;
    if (this.#onInterrupt) this.#onInterrupt(error);
    else if (this.req.method === 'GET') this.#reset();
  }

  /** For the one wait that the request is in: calls back when it is interrupted or its client leaves. */
  onInterrupt(callback: (cause: Error) => void): () => void {
    const onClose = (): void => callback(new ClientGone());
    this.#onInterrupt = callback;
    this.res.on('close', onClose);
    if (this.#interruption) callback(this.#interruption);
    else if (this.gone) onClose();
    return () => {
      this.#onInterrupt = undefined;
      this.res.off('close', onClose);
    };
  }

  /** A reset also drops what the kernel has yet to send. Node cannot reset a TLS socket. */
  #reset(): void {
    const { socket } = this.req;
    if (socket instanceof TLSSocket || socket.destroyed) socket.destroy();
    else socket.resetAndDestroy();
  }

  /** Answers `Expect: 100-continue`, once the request is known to be welcome. */
  inviteBody(): void {
    if (this.expectsContinue) this.res.writeContinue();
    this.expectsContinue = false;
  }

  writeHead(status: number, headers: OutgoingHttpHeaders): void {
    headers['X-Request-Id'] = this.requestId;
    if (this.basePath !== '')
      for (const name of OWN_PATH_HEADERS) if (name in headers) headers[name] = this.basePath + String(headers[name]);
    if (this.site && this.principal !== undefined) this.res.setHeader(PRINCIPAL_HEADER, this.principal);
    this.res.writeHead(status, headers);
    this.answeredAt = performance.now();
  }

  json(status: number, value: unknown, headers: OutgoingHttpHeaders = {}): void {
    this.answer(status, { ...headers, 'Content-Type': 'application/json' }, `${JSON.stringify(value)}\n`);
  }

  /** After the first byte only a cut can show that something went wrong. */
  fail(error: SluiceError): void {
    this.reason = error.reason;
    if (this.res.headersSent) {
      this.#reset();
      return;
    }
    const { status, headers, body } = errorResponse(error, this.requestId);
    this.answer(status, headers, body);
  }

  /** It may come before the request's body has been read. */
  answer(status: number, headers: OutgoingHttpHeaders, body: string): void {
    const unread = !this.req.complete && this.declaredSize !== 0;
    this.writeHead(status, {
      ...headers,
      'Content-Length': Buffer.byteLength(body),
      ...(unread && { Connection: 'close' }),
    });
    if (!unread) {
      this.res.end(body);
      return;
    }
    this.res.write(body);
    this.#drainThenEnd();
  }

  #drainThenEnd(): void {
    let drained = 0;
    const end = (): void => {
      clearTimeout(timer);
      this.res.end();
    };
    const timer = setTimeout(end, MAX_DRAIN_MS);
    this.req.on('data', (chunk: Buffer) => {
      drained += chunk.length;
      if (drained > MAX_DRAINED_BYTES) end();
    });
    this.req.on('end', end).on('close', end).resume();
  }
}
