import { randomUUID } from 'node:crypto';
import { closeSync, openSync, readSync, unlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { KiB, MiB } from '../../shared/limits.js';

const RUN_BYTES = 2 * MiB;
const READ_BYTES = 8 * KiB;

type Lines = Generator<string, undefined>;

function* merge(left: Lines, right: Lines): Lines {
  let [a, b] = [left.next().value, right.next().value];
  while (a !== undefined) {
    if (b !== undefined && b < a) {
      yield b;
      b = right.next().value;
    } else {
      yield a;
      a = left.next().value;
    }
  }
  for (; b !== undefined; b = right.next().value) yield b;
}

function* mergeAll(runs: readonly Lines[]): Lines {
  const half = Math.floor(runs.length / 2);
  yield* half === 0 ? (runs[0] ?? []) : merge(mergeAll(runs.slice(0, half)), mergeAll(runs.slice(half)));
}

function* each(lines: readonly string[]): Lines {
  yield* lines;
}

/**
 * Any number of lines of ASCII text, given back in order. Beyond 2 MiB they lie in a temporary file with no name, in
 * sorted runs that are merged as they are read.
 */
export class SortedLines {
  readonly #runs: { start: number; end: number }[] = [];
  #unwritten: string[] = [];
  #unwrittenBytes = 0;
  #file: number | undefined;

  constructor(private readonly runBytes = RUN_BYTES) {}

  add(line: string): void {
    this.#unwritten.push(line);
    if ((this.#unwrittenBytes += line.length + 1) >= this.runBytes) this.#writeRun();
  }

  /** The lines that have been added so far. */
  [Symbol.iterator](): Lines {
    const file = this.#file;
    const written = file === undefined ? [] : this.#runs.map(({ start, end }) => readRun(file, start, end));
    return mergeAll([...written, each(this.#unwritten.toSorted())]);
  }

  /** Gives a function that counts the lines which begin with a key. It must be asked for keys in rising order. */
  counter(): (key: string) => number {
    const lines = this[Symbol.iterator]();
    let [line, lastKey, count] = [lines.next().value, '', 0];
    return (key) => {
      if (key === lastKey) return count;
      while (line !== undefined && line < key) line = lines.next().value;
      for ([lastKey, count] = [key, 0]; line?.startsWith(key); line = lines.next().value) count++;
      return count;
    };
  }

  close(): void {
    if (this.#file !== undefined) closeSync(this.#file);
    [this.#file, this.#unwritten] = [undefined, []];
  }

  #writeRun(): void {
    if (this.#file === undefined) {
      const path = join(tmpdir(), `sluice-sort-${randomUUID()}`);
      this.#file = openSync(path, 'wx+', 0o600);
      unlinkSync(path);
    }
    writeFileSync(this.#file, `${this.#unwritten.sort().join('\n')}\n`, 'latin1');
    const start = this.#runs.at(-1)?.end ?? 0;
    this.#runs.push({ start, end: start + this.#unwrittenBytes });
    [this.#unwritten, this.#unwrittenBytes] = [[], 0];
  }
}

/** Each line is a string of its own, since a slice would keep all that was read with it. */
function* readRun(file: number, start: number, end: number): Lines {
  const buffer = Buffer.allocUnsafe(READ_BYTES);
  let begun = '';
  for (let position = start; position < end;) {
    const bytes = buffer.subarray(0, readSync(file, buffer, 0, Math.min(READ_BYTES, end - position), position));
    if (bytes.length === 0) throw new Error('A temporary file is shorter than it was written');
    position += bytes.length;
    let from = 0;
    for (let to = bytes.indexOf('\n'); to >= 0; [from, begun, to] = [to + 1, '', bytes.indexOf('\n', to + 1)])
      yield begun + bytes.toString('latin1', from, to);
    begun += bytes.toString('latin1', from);
  }
}

/** Runs `work` with a way to make lists, and closes them all after it. */
export async function withSortedLines<Result>(work: (newList: () => SortedLines) => Promise<Result>): Promise<Result> {
  const lists: SortedLines[] = [];
  function newList(): SortedLines {
    const list = new SortedLines();
    lists.push(list);
    return list;
  }
  try {
    return await work(newList);
  } finally {
    for (const list of lists) list.close();
  }
}
