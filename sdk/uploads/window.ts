import { MiB } from '../../shared/limits.js';

/** An interruption loses the parts that are on their way, so together they should take about this long to send. */
const WINDOW_MS = 10_000;
/** Until so much has gone, the sockets' buffers would make a slow link look fast. */
const TELLING_BYTES = 16 * MiB;
const FIRST_WINDOW_BYTES = 32 * MiB;

/** How many parts may be on their way at once, by the speed of the last seconds. */
export class SendWindow {
  #bytes = FIRST_WINDOW_BYTES;
  #sent = 0;

  constructor(
    private readonly partSize: number,
    private since: number,
  ) {}

  get parts(): number {
    return Math.max(1, Math.ceil(this.#bytes / this.partSize));
  }

  add(bytes: number, now: number): void {
    this.#sent += bytes;
    const elapsedMs = Math.max(1, now - this.since);
    if (this.#sent < TELLING_BYTES && elapsedMs < WINDOW_MS) return;
    this.#bytes = (this.#sent * WINDOW_MS) / elapsedMs;
    if (elapsedMs >= WINDOW_MS) [this.#sent, this.since] = [0, now];
  }
}
