import type { Socket } from 'node:net';
import { MiB } from '../../shared/limits.js';
import type { SocketQueues } from '../streams/socket-queues.js';

export const SLOW_WRITE_MS = 100;
/** A reader is fast once this much has gone out with no slow write: more than a socket's buffer swallows. */
const FAST_AFTER_BYTES = 4 * MiB;
/** A queue becomes long when a MiB goes out within the first time, and short again when one takes over the second. */
const MIB_MS = { long: 50, short: 200 };

const speeds = new WeakMap<Socket, ReaderSpeed>();

/** What a connection's downloads have shown of its reader. Only a fast one gets a long queue in the kernel. */
export class ReaderSpeed {
  #quickBytes = 0;
  #sample = { bytes: 0, ms: 0 };
  #lastSentAt = 0;
  #isQueueShort = false;

  private constructor(
    private readonly socket: Socket,
    private readonly queues: SocketQueues,
  ) {
    this.#setQueue(true);
  }

  /** For a body that begins now. The time between two bodies does not count. */
  static of(socket: Socket, queues: SocketQueues): ReaderSpeed {
    const speed = speeds.get(socket) ?? new ReaderSpeed(socket, queues);
    speeds.set(socket, speed);
    speed.#lastSentAt = performance.now();
    return speed;
  }

  get isFast(): boolean {
    return this.#quickBytes >= FAST_AFTER_BYTES;
  }

  wentQuickly(bytes: number): void {
    const [now, sample] = [performance.now(), this.#sample];
    this.#quickBytes += bytes;
    sample.bytes += bytes;
    sample.ms += now - this.#lastSentAt;
    this.#lastSentAt = now;
    if (sample.bytes < MiB) return;
    const mibMs = (sample.ms * MiB) / sample.bytes;
    this.#sample = { bytes: 0, ms: 0 };
    if (mibMs < MIB_MS.long || mibMs > MIB_MS.short) this.#setQueue(mibMs > MIB_MS.short);
  }

  wentSlowly(): void {
    this.#quickBytes = 0;
    this.#setQueue(true);
  }

  #setQueue(isShort: boolean): void {
    if (isShort !== this.#isQueueShort) this.queues.limitUnsent(this.socket, (this.#isQueueShort = isShort));
  }
}
