import { KiB } from '#shared/limits.js';

const SOCKET_BYTES = 192 * KiB;
/** A connection slows down once it has this much in the router's queue. */
const QUEUE_SECONDS = 0.05;
const SLOWING_MS = 150;

/**
 * A bottleneck that gives each connection the same rate, as TCP roughly does. Bytes wait for it in their sockets, and a
 * connection needs `doublingMs` to double its speed.
 */
export class Link {
  #streams = new Set();

  /** `jitter` gives a factor for the capacity in each step. */
  constructor(capacity, { doublingMs = 1000, jitter = () => 1 } = {}) {
    Object.assign(this, { capacity, doublingMs, jitter });
  }

  /** Gives a stream of a gateway, which now goes through this link. */
  carry(stream) {
    const { close } = stream;
    this.#streams.add(stream);
    return Object.assign(stream, {
      hasLink: true,
      room: SOCKET_BYTES,
      pace: this.capacity,
      queued: 0,
      delivered: 0,
      close: () => this.#streams.delete(stream) && close(),
    });
  }

  step(stepMs) {
    const seconds = stepMs / 1000;
    for (const stream of this.#streams) {
      const pace = Math.min(stream.speed, stream.pace);
      stream.queued = Math.min(stream.queued + seconds * pace, QUEUE_SECONDS * pace, stream.moved - stream.delivered);
      stream.isLosing = stream.queued === QUEUE_SECONDS * pace;
    }
    const wants = [...this.#streams].map((stream) => [stream, stream.queued]).sort((a, b) => a[1] - b[1]);
    let left = seconds * this.capacity * this.jitter();
    for (const [index, [stream, wanted]] of wants.entries()) {
      const bytes = Math.min(wanted, left / (wants.length - index));
      left -= bytes;
      stream.delivered += bytes;
      stream.queued -= bytes;
      // A socket's buffer grows with its speed.
      stream.room =
        SOCKET_BYTES + QUEUE_SECONDS * Math.min(stream.speed, stream.pace) - (stream.moved - stream.delivered);
      if (stream.isLosing) stream.pace += ((bytes / seconds - stream.pace) * stepMs) / SLOWING_MS;
      else if (stream.moved - stream.delivered > stream.queued && stream.pace < stream.speed)
        stream.pace *= 2 ** (stepMs / this.doublingMs);
    }
  }
}
