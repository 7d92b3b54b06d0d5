import { SluiceError } from '../errors.js';

export interface FairQueueLimits {
  /** Tasks that run at once. */
  concurrency: number;
  /** Of those, how many one key may have. Below `concurrency`, it keeps a place free for a newcomer. */
  perKey?: number;
  /** A key that has this many tasks waiting is refused, and no other. */
  maxWaitingPerKey?: number;
  /** A task whose turn comes later than this is refused, since whoever asked for it has given up. */
  maxWaitMs?: number;
}

interface KeyQueue {
  readonly waiting: (() => void)[];
  running: number;
  /** The time that its tasks have run, counted from where the queue stood when it came. */
  usedMs: number;
}

/**
 * Runs tasks in turns by key, which is usually a principal. The key that has had the least time goes next, so neither
 * many tasks nor slow ones get a key more than its share. The tasks of one key start in order. p-queue cannot do this,
 * since it fixes a task's priority when the task is added, before the time of those ahead of it is known.
 */
export class FairQueue<Key> {
  readonly #queues = new Map<Key, KeyQueue>();
  #running = 0;
  /** What the key that was served last had used. A newcomer starts here, so that idleness earns no credit. */
  #frontMs = 0;

  constructor(
    private readonly limits: FairQueueLimits,
    private readonly now: () => number = () => performance.now(),
  ) {}

  hasWaiting(key: Key): boolean {
    return Boolean(this.#queues.get(key)?.waiting.length);
  }

  /** The signal ends only the wait. A task that has started must heed it by itself. */
  async run<Result>(key: Key, task: () => Promise<Result>, signal?: AbortSignal): Promise<Result> {
    signal?.throwIfAborted();
    const queue = this.#queues.get(key) ?? { waiting: [], running: 0, usedMs: this.#frontMs };
    if (queue.waiting.length >= (this.limits.maxWaitingPerKey ?? Infinity))
      throw new SluiceError('overloaded', 'Too many of your requests are waiting. Try again shortly.');
    this.#queues.set(key, queue);
    const queuedAt = this.now();
    const hasStarted = await new Promise<boolean>((resolve) => {
      const leave = (): void => {
        queue.waiting.splice(queue.waiting.indexOf(start), 1);
        resolve(false);
      };
      const start = (): void => {
        signal?.removeEventListener('abort', leave);
        resolve(true);
      };
      signal?.addEventListener('abort', leave, { once: true });
      queue.waiting.push(start);
      this.#startNext();
    });
    if (!hasStarted) signal?.throwIfAborted();

    const startedAt = this.now();
    try {
      if (startedAt - queuedAt > (this.limits.maxWaitMs ?? Infinity))
        throw new SluiceError('overloaded', 'This request waited too long for its turn. Try again shortly.');
      return await task();
    } finally {
      queue.usedMs += this.now() - startedAt;
      queue.running--;
      this.#running--;
      this.#startNext();
    }
  }

  #startNext(): void {
    const { concurrency, perKey = concurrency } = this.limits;
    if (this.#running >= concurrency) return;
    let next: KeyQueue | undefined;
    for (const [key, queue] of this.#queues) {
      if (queue.waiting.length > 0) {
        if (queue.running < perKey && (!next || goesBefore(queue, next))) next = queue;
      } else if (queue.running === 0 && queue.usedMs <= this.#frontMs) this.#queues.delete(key);
    }
    if (!next) {
      // A key that pauses between two tasks keeps its debt only while others are at work.
      if (this.#running === 0) this.#queues.clear();
      return;
    }
    this.#frontMs = Math.max(this.#frontMs, next.usedMs);
    next.running++;
    this.#running++;
    next.waiting.shift()?.();
  }
}

/** A running task has not been charged yet, so a key with fewer of them goes first. */
function goesBefore(a: KeyQueue, b: KeyQueue): boolean {
  return (a.running - b.running || a.usedMs - b.usedMs) < 0;
}
