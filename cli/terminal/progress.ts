import type { SingleBar } from 'cli-progress';
import type { Progress as TransferProgress } from '../../sdk/options.js';
import { formatBytes } from '../../shared/sizes.js';
import { printNote } from './print.js';
import { formatDuration } from './text.js';

const SPEED_WINDOW_MS = 5000;
const MAX_BAR_COLUMNS = 30;
const LABELS = {
  hashing: 'Checking',
  sending: 'Sending',
  verifying: 'Verifying',
  receiving: 'Receiving',
  unpacking: 'Unpacking',
  packing: 'Packing',
  copying: 'Copying',
};

type CommandProgress = Omit<TransferProgress, 'phase'> & { phase: keyof typeof LABELS };

/** The figures give way to a narrow terminal last, and the bar first. */
export function progressLine(progress: CommandProgress, bytesPerSecond: number | undefined, columns: number): string {
  const { phase, doneBytes, totalBytes } = progress;
  if (phase === 'verifying') return `${LABELS[phase]} ${formatBytes(doneBytes)} on the server`;
  const speed = bytesPerSecond === undefined ? '' : `  ${formatBytes(bytesPerSecond)}/s`;
  if (!totalBytes) return `${LABELS[phase]}  ${formatBytes(doneBytes)}${speed}`;

  const share = Math.min(1, doneBytes / totalBytes);
  const left = bytesPerSecond ? `  ${formatDuration(((totalBytes - doneBytes) / bytesPerSecond) * 1000)} left` : '';
  const figures = `${String(Math.floor(share * 100)).padStart(3)}% of ${formatBytes(totalBytes)}${speed}${left}`;
  return `${LABELS[phase]} ${bar(share, columns)}${figures}`;
}

function bar(share: number, columns: number): string {
  const width = Math.min(MAX_BAR_COLUMNS, columns - 64);
  return width < 5 ? '' : `[${'='.repeat(Math.floor(share * width)).padEnd(width)}] `;
}

/** For work that is counted in things, and not in bytes. */
export function countLine(label: string, { done, total }: { done: number; total: number }, columns: number): string {
  const share = total === 0 ? 1 : done / total;
  return `${label} ${bar(share, columns)}${String(Math.floor(share * 100)).padStart(3)}%  ${done} of ${total}`;
}

/** What a running command shows on stderr: notes, and on a terminal one progress bar below them. */
export class StatusDisplay {
  #bar: SingleBar | undefined;
  #progress: CommandProgress | undefined;
  #countLine: string | undefined;
  #samples: { time: number; bytes: number }[] = [];

  async enableBar(): Promise<void> {
    if (!process.stderr.isTTY || process.env.TERM === 'dumb') return;
    const { SingleBar } = await import('cli-progress');
    const format = (): string =>
      this.#progress ? progressLine(this.#progress, this.#speed(), columns()) : (this.#countLine ?? '');
    this.#bar = new SingleBar({ format, fps: 5, clearOnComplete: true, linewrap: true });
  }

  update({ pendingBytes = 0, ...confirmed }: CommandProgress): void {
    if (!this.#bar) return;
    const progress = { ...confirmed, doneBytes: confirmed.doneBytes + pendingBytes };
    const last = this.#progress;
    if (last?.phase !== progress.phase || progress.doneBytes < last.doneBytes) this.#samples = [];
    this.#progress = progress;
    if (!last) this.#bar.start(1, 0);
  }

  updateCount(label: string, count: { done: number; total: number }): void {
    const isFirst = this.#countLine === undefined;
    this.#countLine = countLine(label, count, columns());
    if (isFirst) this.#bar?.start(1, 0);
  }

  note(line: string): void {
    this.#bar?.stop();
    printNote(line);
    if (this.#progress ?? this.#countLine) this.#bar?.start(1, 0);
  }

  clear(): void {
    this.#bar?.stop();
    this.#progress = undefined;
    this.#countLine = undefined;
  }

  /** Sampled at each redraw rather than each chunk, so it falls to zero in a stall. */
  #speed(): number | undefined {
    const now = { time: performance.now(), bytes: this.#progress?.doneBytes ?? 0 };
    this.#samples = [...this.#samples.filter(({ time }) => now.time - time < SPEED_WINDOW_MS), now];
    const [first = now] = this.#samples;
    const ms = now.time - first.time;
    return ms < 100 ? undefined : ((now.bytes - first.bytes) / ms) * 1000;
  }
}

function columns(): number {
  return process.stderr.columns || 80;
}
