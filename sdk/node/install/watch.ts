import type { Target } from '../../../shared/api/rollouts.js';
import { codeOf, messageOf } from '../../../shared/errors.js';
import { MAX_KEPT_IN_POLL } from '../../../shared/limits.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import type { StageRef } from '../../client/rollouts.js';
import { SluiceHttpError } from '../../errors.js';
import { POLL_PAUSE_MS, POLL_SECONDS } from '../../http/api.js';
import { isTemporary } from '../../retry-rules.js';
import { onAbort, sleep } from '../../timers.js';
import { canReturnTo, type Installed } from './folder.js';
import { Agent, type InstallOptions, type InstallResult, isLasting, type Server } from './install.js';
import { isIntact } from './prepare.js';
import { activate } from './switch.js';

/** The first and the longest pause, after an outage and after a failed install. Each doubles the one before. */
const OUTAGE_PAUSE_MS = { first: 500, longest: 10_000 };
const FAILURE_PAUSE_MS = { first: 10_000, longest: 900_000 };

export interface WatchOptions extends InstallOptions {
  /** Called after each switch, and at the start if the right version is running already. */
  onInstall?: ((result: InstallResult) => void) | undefined;
}

function pauseAfter(failures: number, { first, longest }: typeof OUTAGE_PAUSE_MS): number {
  return Math.min(first * 2 ** failures, longest) * (0.5 + Math.random() / 2);
}

class FolderChanged extends Error {}

class Watcher {
  #hasAnswered = false;
  #hasInstalled = false;
  #cursor: string | undefined;
  #outages = 0;
  /** Of the present target. */
  #failures = 0;
  #retryAt = Infinity;
  #polling = new AbortController();

  constructor(
    private readonly agent: Agent,
    private readonly options: WatchOptions,
    private readonly report: () => Promise<void>,
  ) {}

  /** A rollback may come from another process, and then both the question and the report are out of date. */
  async run(): Promise<void> {
    const stop = this.agent.folder.onChange(() => {
      this.#polling.abort(new FolderChanged());
      void this.report();
    });
    await this.#loop().finally(stop);
  }

  async #loop(): Promise<void> {
    const { signal, onWarning } = this.options;
    for (;;) {
      try {
        await this.#poll();
        if (this.#outages > 0) void this.report();
        this.#outages = 0;
      } catch (error) {
        signal?.throwIfAborted();
        if (error instanceof FolderChanged) continue;
        if (this.#isFatal(error)) throw error;
        if (this.#outages === 0) onWarning?.(`${messageOf(error)} The watcher keeps trying.`);
        this.#cursor = undefined;
        await sleep(pauseAfter(this.#outages++, OUTAGE_PAUSE_MS), signal);
      }
    }
  }

  /** A wrong name or right shows in the first answer. A refused key needs a restart, which reads its file again. */
  #isFatal(error: unknown): boolean {
    if (codeOf(error) === 'folder_in_use') return true;
    if (isTemporary(error) || !(error instanceof SluiceHttpError)) return !isTemporary(error) && !this.#hasAnswered;
    return error.serverMessage !== undefined && error.status < 500 && (error.status === 401 || !this.#hasAnswered);
  }

  async #poll(): Promise<void> {
    const { signal } = this.options;
    const waitSeconds = Math.max(0, Math.min(POLL_SECONDS, Math.ceil((this.#retryAt - performance.now()) / 1000)));
    const polling = (this.#polling = new AbortController());
    const stop = onAbort(signal, () => polling.abort(signal?.reason));
    const target = await this.agent.ask({ after: this.#cursor, waitSeconds }, { signal: polling.signal }).finally(stop);
    if (!this.#hasAnswered) void this.report();
    this.#hasAnswered = true;
    if (target.cursor !== this.#cursor) this.#failures = 0;
    else if (performance.now() < this.#retryAt) return sleep(POLL_PAUSE_MS, signal);

    [this.#cursor, this.#retryAt] = [target.cursor, Infinity];
    try {
      await this.#follow(target);
    } catch (error) {
      const isPassing = isTemporary(error) || codeOf(error) === 'file_locked';
      if (isPassing || signal?.aborted === true || this.#isFatal(error)) throw error;
      this.options.onWarning?.(messageOf(error));
      // After a rejection it looks again at once, since it may still have a quarantined version to leave.
      if (isLasting(error) && target.quarantined.length > 0 && this.#failures++ === 0) this.#retryAt = 0;
      else if (!isLasting(error)) this.#retryAt = performance.now() + pauseAfter(this.#failures++, FAILURE_PAUSE_MS);
    }
    await this.report();
  }

  async #follow({ artifact }: Target): Promise<void> {
    const { agent, options } = this;
    const [rejection, { versions }] = [await agent.rejection(), await agent.folder.read()];
    if (artifact && !rejection) {
      const result = await agent.install(artifact);
      if (!result) this.#cursor = undefined;
      else if (result.changed || !this.#hasInstalled) options.onInstall?.(result);
      this.#hasInstalled ||= result !== undefined;
    } else if (versions[0]?.quarantined) await this.#leaveQuarantined(versions);
    else if (rejection)
      options.onWarning?.(`${rejection.version} is not tried again until it is staged anew. ${rejection.problem}`);
    else options.onWarning?.(`${agent.nothingServed().message} The watcher waits for a version.`);
  }

  /** For a stage that offers nothing in its place. */
  async #leaveQuarantined(versions: Installed[]): Promise<void> {
    const { agent, options } = this;
    const [running, ...earlier] = versions;
    for (const kept of earlier.slice(0, MAX_KEPT_IN_POLL).filter(canReturnTo)) {
      if (!(await isIntact(agent.folder, kept.folder, options.signal))) continue;
      const switched = await activate(agent.folder, kept, versions.length, options);
      return options.onInstall?.({ ...switched, size: 0, reusedBytes: 0 });
    }
    if (running)
      options.onWarning?.(
        `${formatIdentity(running)} is quarantined, and stays current only because no other version is at hand.`,
      );
  }
}

/** Keeps a folder at the version that a stage gives this host. It ends only with the signal, or when its key is refused. */
export async function watch(
  server: Server,
  repository: string,
  stage: StageRef,
  to: string,
  options: WatchOptions,
): Promise<void> {
  const agent = new Agent(server, repository, stage, to, options);
  await agent
    .onDuty(true, (report) => new Watcher(agent, options, report).run())
    .catch((error: unknown) => {
      if (!options.signal?.aborted) throw error;
    });
}
