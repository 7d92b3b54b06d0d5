// current                   a link to the running version's folder
// 1.4.0-3f0c91d2/           a version's folder, named after its version and its SHA-256
// .sluice/state.json        the versions, and what has failed
// .sluice/lists/FOLDER      each version's file list. It comes before its folder and goes after it, so it marks that as ours.
// .sluice/packages/         the last package, which is the base of the next delta
// .sluice/unpacking/        a folder that is not whole yet
import { unwatchFile, watchFile } from 'node:fs';
import { lstat, mkdir, readdir, readFile, readlink, realpath, rename, rm, symlink } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { z } from 'zod';
import { HostReport } from '../../../shared/api/rollouts.js';
import { codeOf, unlessMissing } from '../../../shared/errors.js';
import { syncDirectory, writeDurably } from '../../../shared/node/files.js';
import { type FolderLock, lockFolder } from '../../../shared/node/lock.js';
import { SluiceClientError } from '../../errors.js';
import { parseJson } from '../../http/replies.js';
import { removeTree } from './disk.js';
import { isInUse, switchSteps } from './platforms.js';

const Installed = z.object({
  folder: z.string().regex(/^\d[\w.+-]*$/),
  repository: z.string(),
  group: z.string(),
  name: z.string(),
  version: z.string(),
  id: z.string(),
  sha256: z.string(),
  /** Of the stage that it came from. */
  staging: z.string().optional(),
  /** No rollback returns to a version that was rolled back, or that was quarantined when the server was last asked. */
  abandoned: z.literal(true).optional(),
  quarantined: z.literal(true).optional(),
});
export type Installed = z.output<typeof Installed>;

export function canReturnTo({ abandoned, quarantined }: Installed): boolean {
  return !abandoned && !quarantined;
}

const State = z.object({
  format: z.literal(1),
  /** Those that have passed their checks. The first is the running one, and the others follow from the latest on. */
  versions: z.array(Installed),
  /** `current` may point at it, and its commands have not ended yet. */
  pending: Installed.extend({ isRollback: z.boolean() }).optional(),
  /** What `current` pointed at before the last switch. It stays while it may be running and `versions` lacks it. */
  replaced: z.string().optional(),
  /** The stagings that a watcher does not try again, with the latest first. */
  rejected: z.array(HostReport.shape.failure.unwrap()),
});
export type State = z.output<typeof State>;

/** The folder that a package is installed to. */
export class InstallFolder {
  readonly root: string;
  readonly current: string;
  readonly packages: string;
  readonly unpacking: string;
  readonly #own: string;
  readonly #state: string;
  #installer: FolderLock | undefined;

  constructor(to: string) {
    this.root = resolve(to);
    this.current = join(this.root, 'current');
    this.#own = join(this.root, '.sluice');
    this.#state = join(this.#own, 'state.json');
    this.packages = join(this.#own, 'packages');
    this.unpacking = join(this.#own, 'unpacking');
  }

  pathOf(folder: string): string {
    return resolve(this.root, folder);
  }

  listOf(folder: string): string {
    return join(this.#own, 'lists', folder);
  }

  /** Makes the folder, and runs `work` as its only installer. A rollback can still come between two changes. */
  async asInstaller<Result>(work: () => Promise<Result>): Promise<Result> {
    await this.running();
    const made = await mkdir(this.root, { recursive: true });
    for (let each = this.root; made !== undefined && each.length >= made.length; each = dirname(each))
      await syncDirectory(dirname(each));
    for (const folder of [this.packages, this.listOf('')]) await mkdir(folder, { recursive: true });
    return this.#locked('installer.lock', 'installing to or watching', (lock) => {
      this.#installer = lock;
      return work();
    });
  }

  /** Runs `work`, which may switch versions and write the state, while nobody else does. */
  change<Result>(work: (state: State) => Promise<Result>): Promise<Result> {
    return this.#locked('switch.lock', 'switching the version in', async () => {
      await this.#requireLock();
      return work(await this.read());
    });
  }

  /** Calls `listener` within a second of each write of the state, until the result is called. */
  onChange(listener: () => void): () => void {
    watchFile(this.#state, { interval: 1000, persistent: false }, listener);
    return () => unwatchFile(this.#state, listener);
  }

  async read(): Promise<State> {
    const file = this.#state;
    const text = await unlessMissing(readFile(file, 'utf8'));
    const state =
      text === undefined ? { format: 1 as const, versions: [], rejected: [] } : State.safeParse(parseJson(text)).data;
    if (state) return state;
    const message = `${file} is damaged, or from a later release. Without it, an install starts afresh.`;
    throw new SluiceClientError('folder_in_use', message);
  }

  /** Anyone may read it, since root may roll back beside a watcher that is not root. */
  write(state: State): Promise<void> {
    return writeDurably(this.#state, `${JSON.stringify(state, null, 2)}\n`, 0o644);
  }

  /** The name of the folder that `current` points at, or the link's own text if that folder lies elsewhere. */
  async running(): Promise<string | undefined> {
    const seen = await unlessMissing(lstat(this.current));
    if (!seen) return undefined;
    if (!seen.isSymbolicLink())
      throw new SluiceClientError(
        'folder_in_use',
        `${this.current} is not a link. Move it away, or install elsewhere.`,
      );
    const target = await readlink(this.current);
    const home = await unlessMissing(realpath(dirname(this.pathOf(target))));
    return home === (await realpath(this.root)) ? basename(target) : target;
  }

  /** The whole folder is on the disk before any link names it. */
  async switchTo(folder: string | undefined): Promise<void> {
    await syncDirectory(this.root);
    for (const step of folder === undefined
      ? [{ remove: this.current }]
      : switchSteps(process.platform, this.root, folder)) {
      if ('remove' in step) await rm(step.remove, { force: true });
      else if ('link' in step) await symlink(step.target, step.link, step.type);
      else await rename(step.rename, step.to);
    }
    await syncDirectory(this.root);
  }

  async unusedName({ version, sha256 }: Pick<Installed, 'version' | 'sha256'>): Promise<string> {
    for (let count = 1; ; count++) {
      const folder = `${version}-${sha256.slice(0, 8)}${count > 1 ? `.${count}` : ''}`;
      const found = await Promise.all(
        [this.pathOf(folder), this.listOf(folder)].map((path) => unlessMissing(lstat(path))),
      );
      if (!found.some(Boolean)) return folder;
    }
  }

  /** Gives the unpacked folder its name, once its list is on the disk. */
  async adopt(folder: string): Promise<void> {
    for (const each of [this.listOf(''), this.#own, this.root]) await syncDirectory(each);
    await rename(this.unpacking, this.pathOf(folder));
  }

  /** Removes the folders that the state no longer names, and whatever a crash has left. Only the installer may call it. */
  async prune(): Promise<void> {
    await this.#requireLock();
    const { versions, pending, replaced } = await this.read();
    const kept = [await this.running(), pending?.folder, replaced, ...versions.map(({ folder }) => folder)];
    await removeTree(this.unpacking);
    const unwanted = (await readdir(this.listOf(''))).filter((folder) => !kept.includes(folder));
    // A run that was killed may have left the state or the link unsynced, and a power loss would bring back the old ones.
    if (unwanted.length > 0) for (const each of [this.#own, this.root]) await syncDirectory(each);
    for (const folder of unwanted) {
      try {
        await removeTree(this.pathOf(folder));
        await syncDirectory(this.root);
        await rm(this.listOf(folder));
      } catch (error) {
        if (!isInUse(process.platform, codeOf(error))) throw error;
      }
    }
  }

  async #requireLock(): Promise<void> {
    if (!this.#installer || (await this.#installer.isHeld())) return;
    throw new SluiceClientError('folder_in_use', `This installer has lost its lock on ${this.root}. Start it again.`);
  }

  async #locked<Result>(name: string, doing: string, work: (lock: FolderLock) => Promise<Result>): Promise<Result> {
    const path = join(this.#own, name);
    const lock = await lockFolder(path, (holder) => {
      const message = `${holder} is ${doing} ${this.root}. Wait for it or, if it is gone, remove ${path}.`;
      return new SluiceClientError('file_locked', message);
    });
    return work(lock).finally(() => lock.release());
  }
}
