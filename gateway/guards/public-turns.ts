import { SluiceError } from '../../shared/errors.js';
import { PUBLIC_REQUESTS } from '../../shared/limits.js';
import { FairQueue } from '../../shared/node/fair-queue.js';
import { SharedQuota } from '../cluster/quota.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import { networkOf } from './rate-limiter.js';

/**
 * To the rest of Sluice, all requests without a credential are one principal, however many addresses they come from.
 * Here those addresses take turns within that principal's share.
 */
export class PublicTurns {
  readonly #open: SharedQuota;
  readonly #turns: FairQueue<string>;
  /** How many downloads each address runs. */
  readonly #downloads = new Map<string, number>();

  constructor(private readonly limits = PUBLIC_REQUESTS) {
    this.#open = new SharedQuota(limits.open);
    this.#turns = new FairQueue({ concurrency: limits.running, perKey: limits.runningPerAddress });
  }

  async run(exchange: Exchange, serve: () => Promise<void> | void): Promise<void> {
    const network = networkOf(exchange.address);
    const busy = (): SluiceError =>
      new SluiceError(
        'overloaded',
        'Too many requests without a credential come from this address. Try again shortly.',
      );
    if (!this.#open.take(network, 1)) throw busy();
    const wait = new AbortController();
    const timer = setTimeout(() => wait.abort(busy()), this.limits.waitMs);
    const leave = (): void => wait.abort(new ClientGone());
    const stopWaiting = (): void => {
      clearTimeout(timer);
      exchange.res.off('close', leave);
    };
    exchange.res.on('close', leave);
    try {
      const start = async (): Promise<void> => {
        stopWaiting();
        await serve();
      };
      await this.#turns.run(network, start, wait.signal);
    } finally {
      stopWaiting();
      this.#open.release(network, 1);
    }
  }

  /**
   * Runs a download with its portion: the part of an ordinary stream's turn that it gets while bandwidth is short. An
   * address with more downloads gets less for each.
   */
  async share(address: string, download: (portion: () => number) => Promise<void>): Promise<void> {
    const network = networkOf(address);
    const count = (): number => this.#downloads.get(network) ?? 0;
    this.#downloads.set(network, count() + 1);
    try {
      await download(() => (this.#downloads.size > 1 ? 1 / count() : 1));
    } finally {
      if (count() > 1) this.#downloads.set(network, count() - 1);
      else this.#downloads.delete(network);
    }
  }
}
