import { hash } from 'node:crypto';
import { KiB, MAX_RANGES } from '../../../shared/limits.js';
import { type Section, sectionsOf } from '../../../shared/node/delta/chunk-index.js';
import { putStamp } from '../../../shared/node/delta/chunker.js';
import type { Download } from '../../downloads/download.js';
import { Base } from './base.js';

/** Below this size, the further requests cost more time than a delta could save. */
const LEAST_BYTES = 256 * KiB;
/** Bytes between two missing ranges are fetched too if they are this few, which saves round trips. */
const SHORT_GAP = 256;
/** An answer waits while the sections between its ranges are copied, so one request spans no more than these. */
const BATCH = { sections: 128, chunks: 20_000 };

interface Range {
  start: number;
  end: number;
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

  constructor(download: Download, ranges: readonly Range[]) {
    async function* pieces(): AsyncGenerator<Uint8Array, void> {
      for (let at = 0; at < ranges.length; at += MAX_RANGES) yield* download.ranges(ranges.slice(at, at + MAX_RANGES));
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

/** Gives a download's bytes from an older copy where that has them, and from the server where it does not. */
export class Delta {
  reusedBytes = 0;

  constructor(
    private readonly download: Download,
    private readonly basePath: string,
  ) {}

  async *remainder(offset: number): AsyncGenerator<Uint8Array, void> {
    const { download, basePath } = this;
    const { target, options } = download;
    const isWorthIt = target.size - offset >= LEAST_BYTES && options.entry === undefined;
    const pieces = isWorthIt && (await Base.isUsable(basePath)) ? await download.chunkIndex() : undefined;
    const index = pieces && Buffer.concat(pieces.splice(0));
    const base = index && (await Base.scan(basePath, index, target.size, options));
    if (!base) return yield* download.remainder(offset);
    try {
      for (const batch of batchesOf(index, base, offset))
        for await (const { start, bytes } of this.#assemble(batch, base))
          yield bytes.subarray(Math.max(0, offset - start));
    } finally {
      await base.close();
    }
    await download.endDelta();
  }

  /** A section that lacks its SHA-256 is planned again without the base. The whole file's hash then judges it. */
  async *#assemble(plans: Plan[], base: Base): AsyncGenerator<{ start: number; bytes: Buffer }> {
    while (plans.length > 0) {
      const ranges: Range[] = [];
      for (const { section, missing } of plans)
        for (const { start, end } of missing)
          extend(ranges, { start: section.start + start, end: section.start + end });
      const reader = new RangeReader(this.download, ranges);
      try {
        for (let plan; (plan = plans.shift());) {
          this.download.options.signal?.throwIfAborted();
          const { section, copies, missing } = plan;
          const bytes = Buffer.allocUnsafeSlow(section.length);
          for (const { start, end, from } of copies) await base.read(bytes.subarray(start, end), from);
          for (const { offset, length, stamp } of section.chunks)
            if (stamp.length > 0) putStamp(bytes.subarray(offset, offset + length), stamp);
          for (const { start, end } of missing) await reader.fill(bytes.subarray(start, end));
          if (copies.length > 0 && hash('sha256', bytes) !== section.sha256.toString('hex')) {
            plans.unshift({ section, copies: [], missing: [{ start: 0, end: section.length }] });
            break;
          }
          this.reusedBytes += missing.reduce((rest, { start, end }) => rest - (end - start), section.length);
          yield { start: section.start, bytes };
        }
      } finally {
        await reader.close();
      }
    }
  }
}
