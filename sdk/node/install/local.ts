// What can be done with an install folder without a server.
import { lstat, realpath } from 'node:fs/promises';
import { unlessMissing } from '../../../shared/errors.js';
import { quote } from '../../../shared/quote.js';
import { SluiceClientError } from '../../errors.js';
import { type Drift, driftOf } from './drift.js';
import { canReturnTo, InstallFolder, type Installed } from './folder.js';
import { failureOf, type Switched, type SwitchOptions, switchWithHooks, withRejection } from './switch.js';

export interface RollbackOptions extends SwitchOptions {
  /** Go back although the earlier version's files have changed since it was installed. */
  force?: boolean | undefined;
}

async function requireInstalled(folder: InstallFolder): Promise<Installed> {
  const { versions, pending } = await folder.read();
  const installed = pending && pending.folder === (await folder.running()) ? pending : versions[0];
  if (installed) return installed;
  throw new SluiceClientError('not_installed', `Nothing is installed in ${folder.root}.`);
}

/** Files that the program has added do not count. */
async function requireUnchanged(
  folder: InstallFolder,
  installed: Installed,
  signal: AbortSignal | undefined,
): Promise<void> {
  for await (const { path, change } of driftOf(
    folder.pathOf(installed.folder),
    folder.listOf(installed.folder),
    signal,
  )) {
    if (change === 'added') return;
    const problem = `${quote(path)} ${change === 'missing' ? 'is missing' : 'has changed'}`;
    throw new SluiceClientError(
      'drifted',
      `In ${folder.pathOf(installed.folder)}, ${problem}. Force the rollback, or install that version again.`,
    );
  }
}

/** Goes back to the version that ran before, with no server. A watcher leaves it there until the stage changes. */
export async function rollBack(to: string, options: RollbackOptions = {}): Promise<Switched> {
  const folder = new InstallFolder(to);
  await requireInstalled(folder);
  return folder.change(async (before) => {
    const { versions, pending } = before;
    const running = await folder.running();
    // An install that was cut short after its switch is undone, and a rollback that was is finished.
    const isUnconfirmed = pending !== undefined && pending.folder === running && !pending.isRollback;
    const [left, ...rest] = isUnconfirmed ? [pending, ...versions.filter((each) => each.folder !== running)] : versions;
    const earlier = rest.find(canReturnTo);
    if (!left || !earlier)
      throw new SluiceClientError('not_installed', `${folder.root} has no earlier version to go back to.`);
    if (!options.force) await requireUnchanged(folder, earlier, options.signal);
    else await lstat(folder.pathOf(earlier.folder));
    const kept: Installed[] = [earlier, ...rest.filter((each) => each !== earlier), { ...left, abandoned: true }];
    const after = withRejection({ ...before, versions: kept }, failureOf(left, 'It was rolled back on the host.'));
    return { ...(await switchWithHooks(folder, { before, after }, 'rollback', earlier, options)), previous: left };
  });
}

/** Reads every file of the version that `current` points at, and gives what differs from its package. */
export async function verifyInstall(
  to: string,
  { signal }: { signal?: AbortSignal | undefined } = {},
): Promise<{ installed: Installed; drift: Drift[] }> {
  const folder = new InstallFolder(to);
  const [installed, running] = [await requireInstalled(folder), await folder.running()];
  const drift: Drift[] = [];
  const isLinked =
    (await unlessMissing(realpath(folder.current))) ===
    (await unlessMissing(realpath(folder.pathOf(installed.folder))));
  if (!isLinked) drift.push({ path: '.', change: running === undefined ? 'missing' : 'changed' });
  for await (const each of driftOf(folder.pathOf(installed.folder), folder.listOf(installed.folder), signal))
    drift.push(each);
  return { installed, drift };
}
