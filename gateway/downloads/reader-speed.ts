import type { Socket } from 'node:net';
import { MiB } from '../../shared/limits.js';
import type { SocketQueues } from '../streams/socket-queues.js';

export const SLOW_WRITE_MS = 100;
/** A reader is fast once this much has gone out with no slow write: more than a socket's buffer swallows. */
const FAST_AFTER_BYTES = 4 * MiB;
/** The time for a MiB, beneath which a short queue would slow the sender, and above which it would not. */
const MIB_MS = { long: 50, short: 200 };

const speeds = new WeakMap<Socket, ReaderSpeed>();

/** What a connection's downloads have shown of its reader. Only a fast one gets a long queue in the kernel. */
export class ReaderSpeed {
  #quickBytes = 0;
  #mib = { bytes: 0, since: 0 };
  #isQueueShort = false;
  #needsLongQueue = false;

  private constructor(
    private readonly socket: Socket,
    private readonly queues: SocketQueues,
  ) {}

  static of(socket: Socket, queues: SocketQueues): ReaderSpeed {
    const speed = speeds.get(socket) ?? new ReaderSpeed(socket, queues);
    speeds.set(socket, speed);
    return speed;
  }

  get isFast(): boolean {
    return this.#quickBytes >= FAST_AFTER_BYTES;
  }

  /** A body that is short and unshaped can do no harm in a long queue. */
  begin(length: number, isShaped: boolean): void {
    this.#mib = { bytes: 0, since: performance.now() };
    this.#setQueue(!this.#needsLongQueue && (isShaped || length > FAST_AFTER_BYTES));
  }

  wentQuickly(bytes: number): void {
    this.#quickBytes += bytes;
    if ((this.#mib.bytes += bytes) < MiB) return;
    const now = performance.now();
    const mibMs = ((now - this.#mib.since) * MiB) / this.#mib.bytes;
    this.#mib = { bytes: 0, since: now };
    if (mibMs > MIB_MS.long && mibMs < MIB_MS.short) return;
    this.#needsLongQueue = mibMs <= MIB_MS.long;
    this.#setQueue(!this.#needsLongQueue);
  }

  wentSlowly(): void {
    this.#quickBytes = 0;
    this.#needsLongQueue = false;
    this.#setQueue(true);
  }

  #setQueue(isShort: boolean): void {
    if (isShort !== this.#isQueueShort) this.queues.limitUnsent(this.socket, (this.#isQueueShort = isShort));
  }
}
