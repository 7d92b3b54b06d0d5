// Puts a file together, section by section, from an older copy and from the ranges that this lacks.
import { hash } from 'node:crypto';
import { KiB, MAX_RANGES } from '../../limits.js';
import type { Base } from './base.js';
import { type Section, sectionsOf } from './chunk-index.js';
import { putStamp } from './chunker.js';

/** Below this size, the further requests cost more time than a delta could save. */
export const LEAST_DELTA_BYTES = 256 * KiB;
/** Bytes between two missing ranges are fetched too if they are this few, which saves round trips. */
const SHORT_GAP = 256;
/** An answer waits while the sections between its ranges are copied, so one request spans no more than these. */
const BATCH = { sections: 128, chunks: 20_000 };

interface Range {
  start: number;
  end: number;
}

/** Gives the bytes of up to `MAX_RANGES` rising ranges, one after another. */
export type FetchRanges = (ranges: readonly Range[]) => AsyncIterable<Uint8Array>;

/** Gives the memory for a section. */
type Allocate = (length: number) => Buffer;

interface Assembled {
  start: number;
  bytes: Buffer;
  reusedBytes: number;
}

/** How to put a section together. Positions count from its start. */
interface Plan {
  section: Section;
  copies: (Range & { from: number })[];
  missing: Range[];
}

/** Appends a range, or joins it to the last one if no more than `gap` bytes lie between them. */
function extend(ranges: Range[], { start, end }: Range, gap = 0): void {
  const last = ranges.at(-1);
  if (last && start - last.end <= gap) last.end = end;
  else ranges.push({ start, end });
}

function planOf(section: Section, base: Base): Plan {
  const plan: Plan = { section, copies: [], missing: [] };
  for (const chunk of section.chunks) {
    const [start, end, from] = [chunk.offset, chunk.offset + chunk.length, base.positionOf(chunk)];
    const last = plan.copies.at(-1);
    if (from === undefined) extend(plan.missing, { start, end }, SHORT_GAP);
    else if (last?.end === start && last.from + start - last.start === from) last.end = end;
    else plan.copies.push({ start, end, from });
  }
  return plan;
}

function* batchesOf(index: Buffer, base: Base, offset: number): Generator<Plan[]> {
  let [batch, chunks]: [Plan[], number] = [[], 0];
  for (const section of sectionsOf(index)) {
    if (section.start + section.length <= offset) continue;
    chunks += section.chunks.length;
    if (batch.push(planOf(section, base)) < BATCH.sections && chunks < BATCH.chunks) continue;
    yield batch;
    [batch, chunks] = [[], 0];
  }
  yield batch;
}

/** Fetches the bytes of any number of ranges as they are needed, with one request for many. */
class RangeReader {
  readonly #pieces: AsyncGenerator<Uint8Array, void>;
  #rest: Uint8Array = new Uint8Array();

  constructor(fetch: FetchRanges, ranges: readonly Range[]) {
    async function* pieces(): AsyncGenerator<Uint8Array, void> {
      for (let at = 0; at < ranges.length; at += MAX_RANGES) yield* fetch(ranges.slice(at, at + MAX_RANGES));
    }
    this.#pieces = pieces();
  }

  async fill(target: Buffer): Promise<void> {
    for (let filled = 0; filled < target.length;) {
      if (this.#rest.length === 0) {
        const { value } = await this.#pieces.next();
        if (!value) throw new RangeError('More bytes are wanted than the ranges have');
        this.#rest = value;
      }
      const taken = this.#rest.subarray(0, target.length - filled);
      target.set(taken, filled);
      filled += taken.length;
      this.#rest = this.#rest.subarray(taken.length);
    }
  }

  async close(): Promise<void> {
    await this.#pieces.return();
  }
}

/** A section that lacks its SHA-256 is planned again without the base. What is only fetched is not checked here. */
async function* assembleBatch(
  plans: Plan[],
  base: Base,
  fetch: FetchRanges,
  allocate: Allocate,
): AsyncGenerator<Assembled> {
  while (plans.length > 0) {
    const ranges: Range[] = [];
    for (const { section, missing } of plans)
      for (const { start, end } of missing) extend(ranges, { start: section.start + start, end: section.start + end });
    const reader = new RangeReader(fetch, ranges);
    try {
      for (let plan; (plan = plans.shift());) {
        const { section, copies, missing } = plan;
        const bytes = allocate(section.length);
        for (const { start, end, from } of copies) await base.read(bytes.subarray(start, end), from);
        for (const { offset, length, stamp } of section.chunks)
          if (stamp.length > 0) putStamp(bytes.subarray(offset, offset + length), stamp);
        for (const { start, end } of missing) await reader.fill(bytes.subarray(start, end));
        if (copies.length > 0 && hash('sha256', bytes) !== section.sha256.toString('hex')) {
          plans.unshift({ section, copies: [], missing: [{ start: 0, end: section.length }] });
          break;
        }
        const reusedBytes = missing.reduce((rest, { start, end }) => rest - (end - start), section.length);
        yield { start: section.start, bytes, reusedBytes };
      }
    } finally {
      await reader.close();
    }
  }
}

/** Gives the bytes from `offset` to the end of the file that `index` describes. */
export async function* assemble(
  index: Buffer,
  base: Base,
  offset: number,
  fetch: FetchRanges,
  allocate: Allocate = (length) => Buffer.allocUnsafeSlow(length),
): AsyncGenerator<Omit<Assembled, 'start'>> {
  for (const batch of batchesOf(index, base, offset))
    for await (const { start, bytes, reusedBytes } of assembleBatch(batch, base, fetch, allocate))
      yield { bytes: bytes.subarray(Math.max(0, offset - start)), reusedBytes };
}
