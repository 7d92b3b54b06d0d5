import type { Socket } from 'node:net';
import type { Exchange } from '../http/exchange.js';

/** Up to `kept` strangers may stay as long as HTTP's timeouts allow, and up to `most` for `graceMs`. */
export interface Room {
  kept: number;
  most: number;
  graceMs: number;
}

/** What the guards know of one connection. */
export interface Visit {
  readonly socket: Socket;
  /** A trusted proxy, or a client that has shown a good credential. */
  welcome: boolean;
  /** The last credential that was good on it. */
  credential?: string | undefined;
  /** Its running request. */
  exchange?: Exchange | undefined;
}

function isBeingServed({ exchange }: Visit): boolean {
  if (!exchange) return false;
  return exchange.principal !== undefined || (exchange.req.complete && !exchange.res.headersSent);
}

/** The connections that have shown no good credential: idle, or slow with their headers, body or reading. */
export class Strangers {
  evicted = 0;
  /** With the time of each one's entry, oldest first. */
  readonly #visits = new Map<Visit, number>();

  constructor(private readonly room: Room) {}

  get size(): number {
    return this.#visits.size;
  }

  /** Makes room by closing the oldest. One that is being served only leaves, and enters again if its request fails. */
  enter(visit: Visit, now: number): void {
    if (this.#visits.has(visit) || visit.socket.destroyed) return;
    this.#visits.set(visit, now);
    const { kept, most, graceMs } = this.room;
    if (this.size <= kept) return;
    for (const [oldest, since] of this.#visits) {
      if (this.size <= (now - since < graceMs ? most : kept)) return;
      this.leave(oldest);
      if (isBeingServed(oldest)) continue;
      oldest.socket.destroy();
      this.evicted++;
    }
  }

  leave(visit: Visit): void {
    this.#visits.delete(visit);
  }
}
