import { setMaxListeners } from 'node:events';
import { setFlagsFromString } from 'node:v8';
import type { Command } from 'commander';
import type { SluiceClient } from '../sdk/node/client.js';
import type { RetryOptions, TransferOptions } from '../sdk/options.js';
import { chooseServer, type ConnectionFlags, exchanging, type ServerAccess, variable } from './connect.js';
import { CliError } from './exit.js';
import { confirm } from './prompts.js';
import { printResult, type Result } from './terminal/print.js';
import { StatusDisplay } from './terminal/progress.js';
import { formatDuration } from './terminal/text.js';

/** The SDK's most: a transfer of hours over a bad link is cut more often than its default allows. */
const MAX_RETRIES = 100;
/** A cluster is back within 60 s of losing a machine. */
const OUTAGE_WAIT_MS = 90_000;
const OUTAGE_NOTE_MS = 10_000;
const STALE_NOTE_MS = 3_600_000;

export interface GlobalFlags extends ConnectionFlags {
  attempts?: number;
  json?: boolean;
  yes?: boolean;
}

/** What a client command is handed. */
export class Context {
  readonly status = new StatusDisplay();
  #staleNotedAt = -Infinity;
  #outageNotedAt = -Infinity;

  constructor(
    private readonly flags: GlobalFlags,
    /** Aborted by Ctrl+C. */
    readonly signal: AbortSignal,
  ) {}

  /** A command that reports on the server's health is `impatient`, and waits out no outage. */
  async connect(server?: ServerAccess, { background = false, impatient = false } = {}): Promise<SluiceClient> {
    const { baseUrl, token, caFile, oidcFile } = server ?? (await chooseServer(this.flags, process.env));
    // undici takes longer to load than all the rest, and help, `pack` and the server roles do without it here.
    const { SluiceClient } = await import('../sdk/node/client.js');
    // Optimising undici's WebAssembly parser costs 45 MiB and 0.08 s of CPU, and moves a body no faster.
    setFlagsFromString('--no-wasm-dynamic-tiering --no-wasm-tier-up');
    const client: SluiceClient = new SluiceClient(baseUrl, () => exchanged?.() ?? token, {
      caFile: variable(process.env, 'SLUICE_CA_FILE') ?? caFile,
      maxAttempts: this.flags.attempts,
      maxRetries: MAX_RETRIES,
      outageWaitMs: impatient || this.flags.attempts !== undefined ? 0 : OUTAGE_WAIT_MS,
      onOutage: ({ error }) => this.#noteOutage(error),
      background,
      sites: variable(process.env, 'SLUICE_SITES') !== 'false',
      onStale: (seconds) => this.#noteStale(seconds),
    });
    const exchanged = oidcFile === undefined ? undefined : exchanging(client, oidcFile, this.signal);
    return client;
  }

  #noteOutage({ message }: Error): void {
    if (performance.now() - this.#outageNotedAt < OUTAGE_NOTE_MS) return;
    this.#outageNotedAt = performance.now();
    this.status.note(`${message} Waiting up to ${formatDuration(OUTAGE_WAIT_MS)} in all.`);
  }

  #noteStale(seconds: number): void {
    if (performance.now() - this.#staleNotedAt < STALE_NOTE_MS) return;
    this.#staleNotedAt = performance.now();
    this.status.note(
      `This site last heard from the main site ${formatDuration(seconds * 1000)} ago, so its answers may be out of date.`,
    );
  }

  get printsJson(): boolean {
    return this.flags.json ?? false;
  }

  async confirm(step: string): Promise<void> {
    if (!this.flags.yes) await confirm(step, this.signal);
  }

  /** Options for the look-ups of a transfer, which should ride out what the transfer itself would. */
  get patiently(): RetryOptions & { retry: true; signal: AbortSignal } {
    const report = ({ error, delayMs }: { error: Error; delayMs: number }): void =>
      this.status.note(`${error.message} Trying again in ${formatDuration(delayMs)}.`);
    return { signal: this.signal, retry: true, onRetry: report, onWait: report };
  }

  /** Options for a transfer that shows its progress. */
  async transfer(): Promise<TransferOptions & { signal: AbortSignal }> {
    await this.status.enableBar();
    return { ...this.patiently, onProgress: (progress) => this.status.update(progress) };
  }
}

/** Runs a client command and prints what it returns. A first Ctrl+C lets it tidy up, and a second ends the process. */
async function run(command: Command, work: (context: Context) => Promise<Result>): Promise<void> {
  const flags = command.optsWithGlobals<GlobalFlags>();
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const interrupt = (): void => controller.abort(new CliError('interrupted', 'Interrupted.'));
  process.once('SIGINT', interrupt).once('SIGTERM', interrupt);

  const context = new Context(flags, controller.signal);
  try {
    const result = await work(context).finally(() => context.status.clear());
    await printResult(result, context.printsJson);
    if (result && 'exitCode' in result) process.exitCode = result.exitCode;
  } catch (error) {
    controller.signal.throwIfAborted();
    throw error;
  }
}

/** Makes commander's handler for `work`, which gets the command's arguments and then its own flags. */
export function action<Args extends unknown[]>(
  work: (context: Context, ...args: Args) => Promise<Result>,
): (this: Command, ...args: Args) => Promise<void> {
  return function (...args) {
    return run(this, (context) => work(context, ...args));
  };
}
