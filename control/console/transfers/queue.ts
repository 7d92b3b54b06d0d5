import { isTemporary, type Progress, type TransferOptions } from 'sluice-store';
import { leaveIfSignedOut } from '../session.js';
import { batched, Observable } from '../store.js';
import { type Trouble, troubleOf } from '../ui/loading.js';
import type { UploadRecord } from './upload-journal.js';

/** In each direction, over all tabs, with one connection each. A browser has six for a server, and pages need the rest. */
const AT_ONCE = 2;
const REDRAW_MS = 100;
const OUTAGE_PAUSE_MS = 2000;

/** All that the tray shows of a transfer. Other tabs get a copy. */
export interface TransferView {
  id: string;
  direction: 'upload' | 'download';
  name: string;
  size: number;
  /** `missing` is an upload whose file must be chosen again. */
  state: 'queued' | 'running' | 'paused' | 'missing' | 'asking' | 'failed' | 'done';
  /** While it runs. `waiting` is for the server's first answer or a slot, and `retrying` for a server that has failed. */
  phase: Progress['phase'] | 'waiting' | 'retrying';
  doneBytes: number;
  trouble?: Trouble | undefined;
  /** While it is asking: the answer that lets it go on. */
  verb?: string | undefined;
  /** The browser has fetched it by itself. */
  isUnchecked?: boolean;
  /** When the user last started it, or 0 if it comes from a journal. Of two tabs that hold it, the later one keeps it. */
  startedAt: number;
  upload?: UploadRecord;
}

export type RunOptions = TransferOptions & { signal: AbortSignal };

export interface TransferTask {
  /** Each call goes on where the last one ended. */
  run: (options: RunOptions) => Promise<void>;
  /** Removes what it has left here and on the server. */
  discard: () => Promise<unknown>;
}

/** Stops a transfer until the user has answered. */
export class Question extends Error {
  constructor(
    message: string,
    readonly verb: string,
    readonly agree: () => void,
  ) {
    super(message);
  }
}

/** For a download that is done, `resume` saves it again. */
export type Command = 'pause' | 'resume' | 'agree' | 'remove';

/** This tab's own, in their order. */
export const own = new Map<string, Transfer>();
/** Those of all tabs. */
export const transfers = new Observable<TransferView[]>([]);

let elsewhere: TransferView[] = [];
let isStartDue = false;

export function isActive({ state }: TransferView): boolean {
  return state === 'queued' || state === 'running';
}

export function ownViews(): TransferView[] {
  return [...own.values()].map(({ view }) => view);
}

export function allViews(): TransferView[] {
  return [...ownViews(), ...elsewhere.filter(({ id }) => !own.has(id))];
}

const redraw = batched(REDRAW_MS, () => transfers.set(allViews()));

function startNext(): void {
  const running = allViews().filter(({ state }) => state === 'running');
  for (const transfer of own.values()) {
    const { state, direction, name } = transfer.view;
    if (state !== 'queued') continue;
    const rivals = running.filter((each) => each.direction === direction);
    // Two files for one path go in their order.
    if (rivals.length >= AT_ONCE || rivals.some((each) => each.name === name)) continue;
    transfer.start();
    running.push(transfer.view);
  }
}

/** Thousands may change at once, and the queue is then walked once. A hidden tab's timers would be too slow for this. */
function settle(): void {
  redraw();
  if (isStartDue) return;
  isStartDue = true;
  queueMicrotask(() => {
    isStartDue = false;
    startNext();
  });
}

export function noteOtherTabs(views: TransferView[]): void {
  if (views.length + elsewhere.length === 0) return;
  elsewhere = views;
  settle();
}

/** One upload or download that this tab holds. */
export class Transfer {
  view: TransferView;
  #stopper = new AbortController();
  #running = Promise.resolve();
  #question: Question | undefined;

  constructor(
    view: Omit<TransferView, 'phase'>,
    private readonly task: TransferTask,
  ) {
    this.view = { ...view, phase: 'waiting' };
    own.set(view.id, this);
    settle();
  }

  update(news: Partial<TransferView>): void {
    this.view = { ...this.view, ...news };
    if (news.state) settle();
    else redraw();
  }

  start(): void {
    const { signal } = (this.#stopper = new AbortController());
    this.update({ state: 'running', phase: 'waiting' });
    this.#running = this.#running.then(() => this.#run(signal));
  }

  resume(): void {
    if (!isActive(this.view))
      this.update({ state: 'queued', trouble: undefined, verb: undefined, startedAt: Date.now() });
  }

  pause(): void {
    this.#stopper.abort();
    if (isActive(this.view)) this.update({ state: 'paused', trouble: undefined });
  }

  agree(): void {
    if (this.view.state !== 'asking') return;
    this.#question?.agree();
    this.resume();
  }

  async remove(): Promise<void> {
    this.pause();
    await this.#running;
    try {
      await this.task.discard();
      own.delete(this.view.id);
      settle();
    } catch (error) {
      this.update({ state: 'failed', trouble: troubleOf(error) });
    }
  }

  /** Through an outage it keeps its turn, so that those behind it do not fail one after another. */
  async #run(signal: AbortSignal): Promise<void> {
    const options: RunOptions = {
      signal,
      onProgress: ({ phase, doneBytes, pendingBytes = 0 }) =>
        this.update({ phase, doneBytes: doneBytes + pendingBytes, trouble: undefined }),
      onWait: () => this.update({ phase: 'waiting' }),
      onRetry: ({ error }) => this.update({ phase: 'retrying', trouble: troubleOf(error) }),
    };
    const isStopped = (): boolean => signal.aborted;
    while (!isStopped()) {
      try {
        await this.task.run(options);
        this.update({ state: 'done', doneBytes: this.view.size, trouble: undefined });
        return;
      } catch (error) {
        if (isStopped()) return;
        if (!isTemporary(error)) {
          this.#stop(error);
          return;
        }
        this.update({ phase: 'retrying', trouble: troubleOf(error) });
        await new Promise((resolve) => setTimeout(resolve, OUTAGE_PAUSE_MS));
      }
    }
  }

  #stop(error: unknown): void {
    this.#question = error instanceof Question ? error : undefined;
    this.update({ state: this.#question ? 'asking' : 'failed', verb: this.#question?.verb, trouble: troubleOf(error) });
    if (this.#question) this.update({ doneBytes: 0 });
    leaveIfSignedOut(error);
  }
}

addEventListener('beforeunload', (event) => {
  if (ownViews().some(isActive)) event.preventDefault();
});
