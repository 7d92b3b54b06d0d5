import type { HostReport } from '../../../shared/api/rollouts.js';
import { messageOf } from '../../../shared/errors.js';
import { MAX_PROBLEM_LENGTH } from '../../../shared/limits.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { SluiceClientError } from '../../errors.js';
import type { InstallFolder, Installed, State } from './folder.js';

const REMEMBERED_REJECTIONS = 20;

/** What a hook is told. */
export interface HookFacts {
  /** `revert` follows a failed hook, and has the earlier version as `installed`, with empty facts if Sluice did not install it. */
  action: 'install' | 'rollback' | 'revert';
  installed: Installed;
  previous: Installed | undefined;
  /** The paths of the version's own folder, and of the link `current`. */
  path: string;
  current: string;
  /** Never aborted in a revert, which must finish. */
  signal: AbortSignal | undefined;
}

export interface SwitchOptions {
  signal?: AbortSignal | undefined;
  /** Runs after each switch, also after the one back. If it rejects, the install is undone. */
  run?: ((facts: HookFacts) => Promise<void>) | undefined;
  /** Runs after `run`. If it rejects, the install is undone. */
  check?: ((facts: HookFacts) => Promise<void>) | undefined;
}

export interface Switched {
  /** False when it was running already. */
  changed: boolean;
  installed: Installed;
  previous: Installed | undefined;
}

export type Failure = NonNullable<HostReport['failure']>;

export function failureOf(
  { staging, version }: Pick<Installed, 'staging' | 'version'>,
  why: unknown,
): Failure | undefined {
  const problem = messageOf(why)
    .replace(/\p{Cc}/gu, ' ')
    .slice(0, MAX_PROBLEM_LENGTH)
    .toWellFormed();
  return staging === undefined ? undefined : { staging, version, problem };
}

export function withRejection(state: State, failure: Failure | undefined): State {
  if (!failure) return state;
  const others = state.rejected.filter(({ staging }) => staging !== failure.staging);
  return { ...state, rejected: [failure, ...others].slice(0, REMEMBERED_REJECTIONS) };
}

/**
 * Switches to a prepared folder and runs the hooks, and then writes `after`. If a hook fails, it switches back. The
 * state names the folder as pending meanwhile, so after a crash the next run does all of this again.
 */
export async function switchWithHooks(
  folder: InstallFolder,
  { before, after }: { before: State; after: State },
  action: HookFacts['action'],
  installed: Installed,
  { run, check, signal }: SwitchOptions,
): Promise<Switched> {
  const running = await folder.running();
  const isCutShort = before.pending !== undefined && before.pending.folder === running;
  const replaced = isCutShort ? before.replaced : (running ?? before.versions[0]?.folder);
  const previous = before.versions.find((each) => each.folder === replaced);
  const where = ({ folder: name }: Installed): Pick<HookFacts, 'path' | 'current'> => ({
    path: folder.pathOf(name),
    current: folder.current,
  });
  signal?.throwIfAborted();
  await folder.write({ ...before, replaced, pending: { ...installed, isRollback: action === 'rollback' } });
  await folder.switchTo(installed.folder);
  try {
    for (const hook of [run, check]) await hook?.({ action, installed, previous, ...where(installed), signal });
  } catch (error) {
    await folder.switchTo(replaced);
    let outcome = 'No version is current now.';
    if (replaced !== undefined) {
      const earlier = previous ?? { ...installed, folder: replaced, version: '', id: '', sha256: '' };
      outcome = `${previous?.version ?? replaced} is current again.`;
      await run?.({
        action: 'revert',
        installed: earlier,
        previous: installed,
        ...where(earlier),
        signal: undefined,
      }).catch((second: unknown) => (outcome += ` Then that failed too: ${messageOf(second)}`));
    }
    const failure = new SluiceClientError(
      'hook_failed',
      `${formatIdentity(installed)} failed: ${messageOf(error)} ${outcome}`,
    );
    const rejection = signal?.aborted === true || action === 'rollback' ? undefined : failureOf(installed, error);
    await folder.write(withRejection({ ...before, pending: undefined }, rejection));
    signal?.throwIfAborted();
    throw failure;
  }
  // `keep` decides about another version. A copy that was repaired, or one that the state had lost, stays for now.
  const isOtherVersion = previous !== undefined && previous.sha256 !== installed.sha256;
  await folder.write({ ...after, pending: undefined, replaced: isOtherVersion ? undefined : replaced });
  return { changed: true, installed, previous };
}

/** Makes a prepared folder the running one, and keeps so many versions. */
export function activate(
  folder: InstallFolder,
  installed: Installed,
  keep: number,
  options: SwitchOptions,
): Promise<Switched> {
  return folder.change(async (before) => {
    const [previous] = before.versions;
    const others = before.versions.filter(({ sha256 }) => sha256 !== installed.sha256);
    const rejected = before.rejected.filter(({ staging }) => staging !== installed.staging);
    const after = { ...before, versions: [installed, ...others].slice(0, keep), rejected };
    if (before.pending || previous?.folder !== installed.folder || (await folder.running()) !== installed.folder)
      return switchWithHooks(folder, { before, after }, 'install', installed, options);
    if (JSON.stringify(after) !== JSON.stringify(before)) await folder.write(after);
    return { changed: false, installed, previous: undefined };
  });
}
