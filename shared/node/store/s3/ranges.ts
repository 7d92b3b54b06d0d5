import net, { type OnReadOpts, type Socket } from 'node:net';
import tls, { type SecureContext } from 'node:tls';
import type { Dispatcher } from 'undici';
import { trusting } from '../../tls.js';
import { SocketReader } from './socket-reader.js';

export interface Timeouts {
  connectMs: number;
  silenceMs: number;
  keepAliveMs: number;
}

export interface Head {
  /** Zero when the head is not HTTP/1's. */
  status: number;
  /** By lower-case name. The values of a repeated one are joined. */
  headers: Map<string, string>;
  /** Of the body, if Content-Length alone says where that ends. */
  length: number | undefined;
  keepsAlive: boolean;
}

export function parseHead(text: string): Head {
  const [first = '', ...lines] = text.split('\r\n');
  const [, minor, status = 0] = /^HTTP\/1\.([01]) (\d{3})(?: |$)/.exec(first) ?? [];
  const headers = new Map<string, string>();
  for (const line of lines) {
    const colon = line.indexOf(':');
    const [name, value] = [line.slice(0, colon).trim().toLowerCase(), line.slice(colon + 1).trim()];
    const earlier = headers.get(name);
    headers.set(name, earlier === undefined ? value : `${earlier}, ${value}`);
  }
  const length = headers.has('transfer-encoding') ? '' : (headers.get('content-length') ?? '');
  return {
    status: Number(status),
    headers,
    length: /^\d{1,15}$/.test(length) ? Number(length) : undefined,
    keepsAlive: minor === '1' && !/\bclose\b/i.test(headers.get('connection') ?? ''),
  };
}

/** One GET. It must be read to its end or closed. */
export interface RangeAnswer {
  readonly head: Promise<Head>;
  /** Gives how much of `target` it has filled, which is at least one byte. */
  fill(target: Uint8Array): Promise<number>;
  close(): void;
}

/** For a store behind a proxy. Node cannot read a TLS socket that lies on a tunnel straight into our memory. */
export function getThroughAgent(agent: Dispatcher, url: URL, headers: Headers): RangeAnswer {
  const closed = new AbortController();
  const request = { origin: url.origin, path: url.pathname, headers: Object.fromEntries(headers) };
  const answering = agent.request({ ...request, method: 'GET', signal: closed.signal });
  let pieces: AsyncIterator<Buffer, undefined> | undefined;
  let rest: Buffer | undefined;
  return {
    head: answering.then(({ statusCode, headers: given, body }) => {
      pieces = body.on('error', () => undefined)[Symbol.asyncIterator]();
      const lines = Object.entries(given).map(([name, value]) => `${name}: ${String(value)}`);
      return parseHead([`HTTP/1.1 ${statusCode}`, ...lines].join('\r\n'));
    }),
    async fill(target) {
      if (!rest?.length) rest = (await pieces?.next())?.value;
      if (!rest) throw new Error('The answer has no more bytes');
      const filled = rest.copy(target);
      rest = rest.subarray(filled);
      return filled;
    },
    close: () => closed.abort(),
  };
}

class SocketAnswer implements RangeAnswer {
  readonly head: Promise<Head>;
  #connection: SocketReader | undefined;
  #left = 0;
  #keepsAlive = false;

  constructor(
    connection: SocketReader,
    private readonly giveBack: (connection: SocketReader) => void,
  ) {
    this.#connection = connection;
    this.head = connection.head().then((text) => {
      const head = parseHead(text);
      [this.#left, this.#keepsAlive] = [head.length ?? 0, head.keepsAlive];
      return head;
    });
  }

  async fill(target: Uint8Array): Promise<number> {
    const connection = this.#connection;
    if (!connection || this.#left === 0) throw new Error('The answer has no more bytes');
    const filled = await connection.fill(target.subarray(0, this.#left));
    this.#left -= filled;
    if (this.#left === 0 && this.#keepsAlive) {
      this.#connection = undefined;
      this.giveBack(connection);
    }
    return filled;
  }

  close(): void {
    this.#connection?.close();
  }
}

/** Connections to one server, for GETs whose bodies go straight into the reader's blocks. */
export class RangePool {
  readonly #idle: SocketReader[] = [];
  #trust: SecureContext | undefined;

  constructor(
    private readonly origin: URL,
    private readonly ca: string | undefined,
    private readonly timeouts: Timeouts,
  ) {}

  get(url: URL, headers: Headers): RangeAnswer {
    const connection = this.#borrow() ?? new SocketReader((onread) => this.#connect(onread), this.timeouts.silenceMs);
    const lines = [...headers].map(([name, value]) => `${name}: ${value}\r\n`);
    connection.socket.ref().write(`GET ${url.pathname} HTTP/1.1\r\nhost: ${url.host}\r\n${lines.join('')}\r\n`);
    return new SocketAnswer(connection, (used) => this.#giveBack(used));
  }

  #borrow(): SocketReader | undefined {
    for (let connection = this.#idle.pop(); connection; connection = this.#idle.pop()) {
      if (connection.isClean) return connection;
      connection.close();
    }
    return undefined;
  }

  /** It reads on, to notice when the server closes. */
  #giveBack(connection: SocketReader): void {
    connection.socket.unref().setTimeout(this.timeouts.keepAliveMs).resume();
    // The ones that have timed out lie at the bottom.
    while (this.#idle[0]?.socket.destroyed) this.#idle.shift();
    this.#idle.push(connection);
  }

  #connect(onread: OnReadOpts): Socket {
    const isSecure = this.origin.protocol === 'https:';
    const host = this.origin.hostname.replace(/^\[|\]$/g, '');
    const options = { host, port: Number(this.origin.port || (isSecure ? 443 : 80)), onread };
    const { rejectUnauthorized, ...authorities } = trusting(this.ca);
    const socket = isSecure
      ? tls.connect({
          ...options,
          rejectUnauthorized,
          secureContext: (this.#trust ??= tls.createSecureContext(authorities)),
          ...(!net.isIP(host) && { servername: host }),
        })
      : net.connect(options);
    const limit = setTimeout(() => socket.destroy(new Error('Connecting took too long')), this.timeouts.connectMs);
    const settled = (): void => clearTimeout(limit);
    return socket
      .setNoDelay()
      .once(isSecure ? 'secureConnect' : 'connect', settled)
      .once('close', settled);
  }
}
