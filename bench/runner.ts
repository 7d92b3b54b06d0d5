import { SluiceIntegrityError } from '../sdk/errors.js';
import { messageOf } from '../shared/errors.js';
import { MiB } from '../shared/limits.js';
import { type Allowance, runCrowd } from './load/crowd.js';
import { asking, getting } from './load/operations.js';
import { SMALL_BYTES, Stock } from './load/stock.js';
import { Tally } from './load/tally.js';
import { demandOf, prepare } from './load/workloads.js';
import { type Bounds, type Cell, nameOf } from './matrix.js';
import type { Observer } from './probes/observer.js';
import { formatSeconds, formatSize } from './report/format.js';
import type { LeftOut, Measured } from './report/report.js';
import type { Scratch } from './targets/scratch.js';
import type { Target } from './targets/target.js';

const WARM_UP_BYTES = MiB;
const WARM_UP_CLIENTS = 10;
/** The most of a run's time and traffic that the rollout may take. */
const ROLLOUT_SHARE = 0.25;

export interface Course {
  target: Target;
  scratch: Scratch;
  observer: Observer;
  cellSeconds: number;
  bounds: Bounds;
  /** As `performance.now()`. */
  endsAt: number;
  /** Aborted at `endsAt`, or by `interrupt`. */
  signal: AbortSignal;
  interrupt: AbortSignal;
}

/** Runs cells one after another, within the run's bounds. */
export class Runner {
  readonly stock: Stock;
  readonly left: Allowance;
  /** The best seen so far, which errs towards trying a cell. */
  readonly #rates = { down: 0, up: 0 };

  constructor(private readonly course: Course) {
    this.left = { movedBytes: course.bounds.trafficBytes, storedBytes: course.bounds.diskBytes };
    this.stock = new Stock(course.target, course.scratch, this.left, course.signal);
  }

  get secondsLeft(): number {
    return (this.course.endsAt - performance.now()) / 1000;
  }

  /** Has both sides compile their hot paths, and gives a first idea of the speed. */
  async warmUp(): Promise<void> {
    const { stock, course } = this;
    const small = [getting(await stock.files(SMALL_BYTES)), asking(await stock.catalogCalls())];
    for (const operations of [small, [getting([await stock.sample(WARM_UP_BYTES)])]]) {
      const [tally, startedAt] = [new Tally(), performance.now()];
      const members = stock.members(WARM_UP_CLIENTS, 'ci', tally, operations);
      await this.#within(this.left.movedBytes / 20, (allowance) =>
        runCrowd(members, course.cellSeconds, allowance, course.signal),
      );
      this.#rates.down = tally.bytes / ((performance.now() - startedAt) / 1000);
    }
  }

  /** Wrong bytes and Ctrl+C end the run. Any other failure costs only `name`. */
  async attempt<Result>(name: string, work: () => Promise<Result | string>): Promise<Result | LeftOut> {
    const { signal, interrupt } = this.course;
    try {
      signal.throwIfAborted();
      const result = await work();
      return typeof result === 'string' ? { name, reason: result, failed: false } : result;
    } catch (error) {
      interrupt.throwIfAborted();
      if (error instanceof SluiceIntegrityError) throw error;
      if (signal.aborted) return { name, reason: 'The time ran out (--max-time).', failed: false };
      return { name, reason: messageOf(error), failed: true };
    }
  }

  /** `later` is the work that comes after it, in cells. */
  async run(wanted: Cell, later: number): Promise<Measured | LeftOut> {
    const cell = wanted.work === 'rollout' ? this.#affordable(wanted) : wanted;
    return this.attempt(nameOf(cell), async () => this.#obstacle(cell, later) ?? (await this.#measure(cell, later)));
  }

  #affordable(rollout: Cell): Cell {
    const bytes = ROLLOUT_SHARE * Math.min(this.left.movedBytes, (this.#rates.down || Infinity) * this.secondsLeft);
    return { ...rollout, parallel: Math.max(1, Math.min(rollout.parallel, Math.floor(bytes / (rollout.size ?? 1)))) };
  }

  #obstacle(cell: Cell, later: number): string | undefined {
    const { bounds, cellSeconds } = this.course;
    const { reads, downBytes, upBytes } = demandOf(cell);
    const disk = upBytes + Stock.bytesOf(reads);
    if (disk > bounds.diskBytes)
      return `It needs ${formatSize(disk)} of disk, and may use ${formatSize(bounds.diskBytes)} (--max-disk, and half of the free space).`;
    const sent = upBytes + this.stock.missingBytes(reads);
    if (sent + downBytes > this.left.movedBytes)
      return `It moves ${formatSize(sent + downBytes)}, and ${formatSize(this.left.movedBytes)} is left (--max-traffic).`;
    const down = this.#rates.down || Infinity;
    const seconds = Math.max(cellSeconds, downBytes / down + sent / (this.#rates.up || down));
    const spare = Math.max(Math.min(this.secondsLeft, 2 * cellSeconds), this.secondsLeft - later * cellSeconds);
    return seconds > spare
      ? `It would take about ${formatSeconds(seconds)}, and ${formatSeconds(spare)} can be spared (--max-time).`
      : undefined;
  }

  /** Empties the scratch repository unless `bytes` more fit. */
  async makeRoom(bytes: number): Promise<void> {
    const { bounds, scratch, signal } = this.course;
    const heldBytes = bounds.diskBytes - this.left.storedBytes;
    if (heldBytes === 0 || bytes <= this.left.storedBytes) return;
    await scratch.empty(heldBytes, signal);
    this.stock.forget();
    this.left.storedBytes = bounds.diskBytes;
  }

  async #measure(cell: Cell, later: number): Promise<Measured | string> {
    const { target, scratch, observer, cellSeconds, signal } = this.course;
    const { reads, downBytes, upBytes } = demandOf(cell);
    const repeats = upBytes < WARM_UP_BYTES || cell.work === 'rollout' ? 0 : this.#rates.up * cellSeconds;
    await this.makeRoom(upBytes + repeats + this.stock.missingBytes(reads));
    const tally = new Tally();
    const load = await prepare({ url: target.url, scratch, stock: this.stock, signal }, cell, tally);
    const fairShare = Math.max(2 * (downBytes + upBytes), this.left.movedBytes / (later + 1));
    const measured = await observer.measure(cell, tally, () =>
      this.#within(fairShare, (allowance) => load(cellSeconds, allowance)),
    );
    if (measured.operations < cell.parallel)
      return 'Not every client had its turn within --max-disk and --max-traffic.';
    const direction = cell.work === 'put' || cell.work === 'multipart' ? 'up' : 'down';
    // Small files say nothing of how long large ones take.
    if ((cell.size ?? 0) >= WARM_UP_BYTES)
      this.#rates[direction] = Math.max(this.#rates[direction], measured.bytesPerSecond);
    return measured;
  }

  async #within(mostBytes: number, use: (allowance: Allowance) => Promise<void>): Promise<void> {
    const withheld = Math.max(0, this.left.movedBytes - mostBytes);
    this.left.movedBytes -= withheld;
    await use(this.left).finally(() => (this.left.movedBytes += withheld));
  }
}
