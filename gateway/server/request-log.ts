import type { SluiceError } from '../../shared/errors.js';
import type { Logger } from '../../shared/node/log.js';
import type { Exchange } from '../http/exchange.js';

/** People paste a key where its id belongs. */
const API_KEY = /sluice_[\w-]{43}/g;
const CLIENT_CLOSED = 499;
const LONGEST_WAIT_MS = 5;

/**
 * One line for each request: the path without its query, and no header, since either may hold a credential. Lines wait
 * a moment, so that a busy gateway can write them while it waits for control.
 */
export class RequestLog {
  #waiting: object[] = [];
  readonly #timer = setTimeout(() => this.flush(), LONGEST_WAIT_MS).unref();

  constructor(private readonly log: Logger) {
    // Before the logger's own listener, which writes what it has.
    process.prependListener('exit', this.flush);
  }

  add(exchange: Exchange, error: SluiceError | undefined): void {
    const { req, res, requestId, address, principal, artifactId, received, sent, startedAt, reason } = exchange;
    const path = exchange.path.replace(API_KEY, '[key]');
    const status = res.headersSent ? res.statusCode : CLIENT_CLOSED;
    const ms = Math.round(performance.now() - startedAt);
    const record = {
      requestId,
      method: req.method,
      path,
      status,
      ms,
      address,
      site: exchange.site?.name,
      principal,
      artifactId,
      received,
      sent,
      reason,
    };
    if (error?.code === 'internal' || error?.cause !== undefined)
      this.log.error({ ...record, err: error.cause ?? error }, 'request');
    else if (path.startsWith('/health/')) this.log.debug(record, 'request');
    else if (this.#waiting.push(record) === 1) this.#timer.refresh();
  }

  readonly flush = (): void => {
    for (const record of this.#waiting) this.log.info(record, 'request');
    this.#waiting = [];
  };

  close(): void {
    process.off('exit', this.flush);
    this.flush();
  }
}
