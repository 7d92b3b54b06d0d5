import type { FairQueue } from '../../shared/node/fair-queue.js';
import { type LinkUser, PREFETCH } from './link.js';
import type { Source } from './remote-blob.js';

/** A download that reads from a fill. */
export interface Reader {
  readonly source: Source;
  readonly user: LinkUser;
}

export interface Turn {
  /** Of the user whose turn it is. */
  key: string;
  end: () => void;
}

/** The readers of one fill, in whose name it moves. Once all have left, it goes on like a prefetch. */
export class Readers {
  /** By their users' keys. */
  readonly #readers = new Map<string, Set<Reader>>();
  readonly #waits = new Set<() => void>();

  get isEmpty(): boolean {
    return this.#readers.size === 0;
  }

  get user(): LinkUser {
    const [[reader] = []] = this.#readers.values();
    return reader?.user ?? PREFETCH;
  }

  hasUser(key: string): boolean {
    return this.isEmpty ? key === PREFETCH.key : this.#readers.has(key);
  }

  add(reader: Reader): void {
    const { key } = reader.user;
    this.#readers.set(key, (this.#readers.get(key) ?? new Set<Reader>()).add(reader));
    for (const update of this.#waits) update();
  }

  delete(reader: Reader): void {
    const { key } = reader.user;
    this.#readers.get(key)?.delete(reader);
    if (this.#readers.get(key)?.size === 0) this.#readers.delete(key);
    for (const update of this.#waits) update();
  }

  /** Queues for each user, as they come and go, or for one reader's alone, and takes the first turn that comes. */
  async takeTurn(queue: FairQueue<string>, signal: AbortSignal, only?: Reader): Promise<Turn> {
    signal.throwIfAborted();
    const turn = await new Promise<Turn | undefined>((resolve) => {
      const tickets = new Map<string, AbortController>();
      const finish = (taken?: Turn): void => {
        this.#waits.delete(update);
        signal.removeEventListener('abort', giveUp);
        for (const ticket of tickets.values()) ticket.abort();
        resolve(taken);
      };
      const giveUp = (): void => finish();
      const queueFor = (key: string): void => {
        const ticket = new AbortController();
        const hold = (): Promise<void> => new Promise((end) => (ticket.signal.aborted ? end() : finish({ key, end })));
        tickets.set(key, ticket);
        queue.run(key, hold, ticket.signal).catch(() => undefined);
      };
      const update = (): void => {
        const keys = new Set(only ? [only.user.key] : [this.user.key, ...this.#readers.keys()]);
        for (const [key, ticket] of tickets) if (!keys.has(key) && tickets.delete(key)) ticket.abort();
        for (const key of keys) if (!tickets.has(key)) queueFor(key);
      };
      this.#waits.add(update);
      signal.addEventListener('abort', giveUp);
      update();
    });
    if (!turn) throw signal.reason;
    return turn;
  }
}
