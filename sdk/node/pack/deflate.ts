import { availableParallelism } from 'node:os';
import { promisify } from 'node:util';
import { Worker } from 'node:worker_threads';
import { constants, deflateRaw, deflateRawSync, type ZlibOptions } from 'node:zlib';
import { DEFLATE_CHUNKS } from '../../../shared/chunking.js';
import { KiB } from '../../../shared/limits.js';

const LEVEL = 4;
/** Handing a smaller chunk to another thread costs about as much as deflating it, so those go in batches. */
const ALONE_FROM_BYTES = 96 * KiB;
const BATCH = { chunks: 128, bytes: 512 * KiB };
/** A worker takes about as long to start as so many small chunks take to deflate. */
const CHUNKS_BEFORE_WORKERS = 200;
/** The thread that reads the files keeps no more of them busy. */
const MAX_WORKERS = 2;
const SAMPLE_BYTES = 2 * KiB;
const SAMPLED_AT = [0.1, 0.5, 0.9];
const deflate = promisify(deflateRaw);

/** Piscina needs a file to run, and the client may be a single executable. */
const WORKER = `
  const { parentPort } = require('node:worker_threads');
  const { deflateRawSync } = require('node:zlib');
  parentPort.on('message', ({ bytes, jobs }) => {
    let at = 0;
    const results = jobs.map(({ length, options }) => deflateRawSync(bytes.subarray(at, (at += length)), options));
    parentPort.postMessage({ bytes: Buffer.concat(results), lengths: results.map(({ length }) => length) });
  });`;

interface Job {
  chunk: Buffer;
  options: ZlibOptions;
  resolve: (deflated: Uint8Array | Promise<never>) => void;
}

/** Deflating is slowest on data that is compressed already, so a large chunk is tried on samples first. */
function shrinks(chunk: Buffer): boolean {
  if (chunk.length < DEFLATE_CHUNKS.least) return true;
  const starts = SAMPLED_AT.map((part) => Math.floor(part * chunk.length));
  const samples = Buffer.concat(starts.map((start) => chunk.subarray(start, start + SAMPLE_BYTES)));
  return deflateRawSync(samples, { level: constants.Z_BEST_SPEED }).length < 0.98 * samples.length;
}

/** A thread that deflates batches in order. */
class BatchWorker {
  readonly batches: Job[][] = [];
  readonly #thread = new Worker(WORKER, {
    eval: true,
    execArgv: [],
    env: {},
    resourceLimits: { maxYoungGenerationSizeMb: 4 },
  });
  #failure: Promise<never> | undefined;

  constructor() {
    this.#thread.on('message', ({ bytes, lengths }: { bytes: Uint8Array; lengths: number[] }) => {
      let at = 0;
      this.batches.shift()?.forEach(({ resolve }, index) => resolve(bytes.subarray(at, (at += lengths[index] ?? 0))));
    });
    this.#thread.on('error', (error) => {
      this.#failure = Promise.reject(error);
      for (const { resolve } of this.batches.splice(0).flat()) resolve(this.#failure);
    });
  }

  send(jobs: Job[]): void {
    if (this.#failure) {
      for (const { resolve } of jobs) resolve(this.#failure);
      return;
    }
    this.batches.push(jobs);
    const bytes = Buffer.concat(jobs.map(({ chunk }) => chunk));
    this.#thread.postMessage({ bytes, jobs: jobs.map(({ chunk, options }) => ({ length: chunk.length, options })) });
  }

  async close(): Promise<void> {
    await this.#thread.terminate();
  }
}

/** Deflates chunks on all cores. Each result refers to nothing before it and ends on a whole byte, so those of a file join into one stream. */
export class Deflater {
  readonly #workers: BatchWorker[] = [];
  #batch: Job[] = [];
  #batchBytes = 0;
  #smallChunks = 0;
  #isClosed = false;

  deflate(chunk: Buffer, isLast: boolean): Uint8Array | Promise<Uint8Array> {
    const isWorthIt = shrinks(chunk);
    const options = {
      level: isWorthIt ? LEVEL : constants.Z_NO_COMPRESSION,
      finishFlush: isLast ? constants.Z_FINISH : constants.Z_SYNC_FLUSH,
      chunkSize: chunk.length + KiB,
    };
    if (isWorthIt && chunk.length >= ALONE_FROM_BYTES) return deflate(chunk, options);
    if (!isWorthIt || ++this.#smallChunks <= CHUNKS_BEFORE_WORKERS) return deflateRawSync(chunk, options);
    return new Promise((resolve) => {
      if (this.#batch.push({ chunk, options, resolve }) === 1) setImmediate(() => this.#send());
      this.#batchBytes += chunk.length;
      if (this.#batch.length === BATCH.chunks || this.#batchBytes >= BATCH.bytes) this.#send();
    });
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all(this.#workers.map((worker) => worker.close()));
  }

  #send(): void {
    if (this.#batch.length === 0 || this.#isClosed) return;
    const count = Math.max(1, Math.min(MAX_WORKERS, availableParallelism() - 1));
    while (this.#workers.length < count) this.#workers.push(new BatchWorker());
    this.#workers
      .reduce((idlest, each) => (each.batches.length < idlest.batches.length ? each : idlest))
      .send(this.#batch);
    [this.#batch, this.#batchBytes] = [[], 0];
  }
}
