import { hostname } from 'node:os';
import type { PackageArtifact } from '../../../shared/api/catalog.js';
import { HostName, type Target } from '../../../shared/api/rollouts.js';
import { codeOf, messageOf, SluiceError } from '../../../shared/errors.js';
import { HOST_REPORT_SECONDS, MAX_KEPT_IN_POLL, MAX_KEPT_VERSIONS } from '../../../shared/limits.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import type { StageRef } from '../../client/rollouts.js';
import { refusal, SluiceClientError, SluiceHttpError } from '../../errors.js';
import type { Api, CallOptions } from '../../http/api.js';
import { within } from '../../options.js';
import { isTemporary } from '../../retry-rules.js';
import { explainFullDisk } from './disk.js';
import { InstallFolder, type Installed } from './folder.js';
import { type Downloader, prepare, type PrepareOptions, type Wanted } from './prepare.js';
import { activate, type Failure, failureOf, type Switched, type SwitchOptions, withRejection } from './switch.js';

const REPORT_DEADLINE_MS = 5000;

export interface InstallOptions extends PrepareOptions, SwitchOptions {
  /** How many versions stay in the folder, the running one included. Default: 3. */
  keep?: number | undefined;
  /** This machine's name in a stage's rollouts. Default: its host name. */
  host?: string | undefined;
  /** Called for a failure that does not stop the install, such as a report that did not arrive. */
  onWarning?: ((message: string) => void) | undefined;
}

export interface InstallResult extends Switched {
  /** How many bytes the package has, and how many of them were here already. */
  size: number;
  reusedBytes: number;
}

export type Server = Downloader & { api: Api };

class StageMoved extends Error {}

/** `lookAgain` runs between the download and the switch. */
export async function installVersion(
  server: Server,
  folder: InstallFolder,
  wanted: Wanted,
  options: InstallOptions,
  lookAgain?: () => Promise<void>,
): Promise<InstallResult> {
  const keep = within('keep', options.keep ?? 3, 1, MAX_KEPT_VERSIONS);
  const { installed, reusedBytes } = await prepare(server, folder, wanted, options);
  try {
    await lookAgain?.();
    const switched = await activate(folder, installed, keep, options);
    return { ...switched, size: Number(wanted.size), reusedBytes };
  } catch (error) {
    throw explainFullDisk(error, folder.root);
  } finally {
    await folder
      .prune()
      .catch((error: unknown) => options.onWarning?.(`An old version could not be removed. ${messageOf(error)}`));
  }
}

/** Whether trying the same version again would only fail again. */
export function isLasting(error: unknown): boolean {
  return ['hook_failed', 'unusable_package', 'invalid_package'].includes(codeOf(error) ?? '');
}

/** One host's part in a stage: it asks what to run, installs that, and reports. */
export class Agent {
  readonly folder: InstallFolder;
  readonly #names: { repository: string; group: string; name: string; stage: string; host: string };
  /** One that another attempt may mend, and that the folder's state therefore lacks. */
  #failure: Failure | undefined;
  /** Of the last answer. */
  #staging: string | undefined;
  #reporting = Promise.resolve();

  constructor(
    private readonly server: Server,
    repository: string,
    { group = '', name, stage }: StageRef,
    to: string,
    private readonly options: InstallOptions,
  ) {
    const host = options.host ?? hostname();
    const problem = HostName.safeParse(host).error?.issues[0]?.message;
    if (problem !== undefined) throw new SluiceClientError('invalid_argument', `The host's name ${problem}.`);
    this.folder = new InstallFolder(to);
    this.#names = { repository, group, name, stage, host };
  }

  /** It notes which of the folder's versions are quarantined, so that a rollback knows that without the server. */
  async ask(query: { after?: string | undefined; waitSeconds?: number }, options: CallOptions): Promise<Target> {
    const { folder } = this;
    const asked = (await folder.read()).versions.slice(0, MAX_KEPT_IN_POLL + 1);
    const [running, ...others] = asked.map(({ id }) => id);
    const kept = others.length > 0 ? others.join(',') : undefined;
    const target = await this.server.api.getTarget({ ...this.#names, ...query, running, kept }, options);
    this.#staging = target.artifact?.staging;
    if (target.stale) return target;
    const changed = asked.filter(({ id, quarantined = false }) => quarantined !== target.quarantined.includes(id));
    const mark = (each: Installed): Installed =>
      changed.some(({ id }) => id === each.id)
        ? { ...each, quarantined: target.quarantined.includes(each.id) || undefined }
        : each;
    if (changed.length > 0)
      await folder.change((state) => folder.write({ ...state, versions: state.versions.map(mark) }));
    return target;
  }

  /** Why this host has given up the last answer's version, if it has. */
  async rejection(): Promise<Failure | undefined> {
    return (await this.folder.read()).rejected.find(({ staging }) => staging === this.#staging);
  }

  /** Runs `work` as the folder's installer, and reports at its start, regularly, and at its end. */
  onDuty<Result>(isWatching: boolean, work: (report: () => Promise<void>) => Promise<Result>): Promise<Result> {
    return this.folder.asInstaller(async () => {
      const report = (): Promise<void> => this.#report(isWatching);
      const timer = setInterval(() => void report(), HOST_REPORT_SECONDS * 1000);
      try {
        return await work(report);
      } finally {
        clearInterval(timer);
        await this.#report(false);
      }
    });
  }

  /** A download may take hours, so it asks again before the switch, and gives nothing if the answer has changed. */
  async install(artifact: NonNullable<Target['artifact']>): Promise<InstallResult | undefined> {
    const { server, folder, options } = this;
    const wanted = { ...this.#names, ...artifact };
    const lookAgain = async (): Promise<void> => {
      const now = await this.ask({}, { ...options, retry: true });
      if (now.artifact?.staging !== artifact.staging) throw new StageMoved();
    };
    try {
      const result = await installVersion(server, folder, wanted, options, lookAgain);
      this.#failure = undefined;
      return result;
    } catch (error) {
      if (error instanceof StageMoved) return undefined;
      const isOwnFault = !(isTemporary(error) || options.signal?.aborted === true || codeOf(error) === 'file_locked');
      const failure = isOwnFault ? failureOf(wanted, error) : undefined;
      if (codeOf(error) === 'hook_failed') this.#failure = undefined;
      else if (isLasting(error)) await folder.change((state) => folder.write(withRejection(state, failure)));
      else this.#failure = failure ?? this.#failure;
      throw error;
    }
  }

  nothingServed(): SluiceHttpError {
    const { repository, group, name, stage } = this.#names;
    return refusal(
      new SluiceError(
        'artifact_not_found',
        `${stage} of ${repository}:${formatIdentity({ group, name })} serves nothing.`,
      ),
    );
  }

  /** Reports go one after another, so that none overtakes a later one. */
  #report(watching: boolean): Promise<void> {
    const send = async (): Promise<void> => {
      const { versions, rejected } = await this.folder.read();
      const [running] = versions.map(({ id, version }) => ({ id, version }));
      const failures = [this.#failure ?? [], rejected].flat();
      const failure = failures.find(({ staging }) => staging === this.#staging) ?? failures[0];
      const body = { running: running ?? null, failure, watching };
      await this.server.api.reportHost({ ...this.#names, body }, { signal: AbortSignal.timeout(REPORT_DEADLINE_MS) });
    };
    return (this.#reporting = this.#reporting.then(send).catch((error: unknown) => {
      // The public cannot report, and a stage that has never been used takes no reports.
      const isExpected = error instanceof SluiceHttpError && error.status < 500 && error.reason !== 'too_many';
      if (!isExpected) this.options.onWarning?.(`The report did not arrive. ${messageOf(error)}`);
    }));
  }
}

export async function install(
  server: Server,
  repository: string,
  what: PackageArtifact | StageRef,
  to: string,
  options: InstallOptions,
): Promise<InstallResult> {
  if (!('stage' in what)) {
    const folder = new InstallFolder(to);
    return folder.asInstaller(() => installVersion(server, folder, { ...what, repository }, options));
  }
  const agent = new Agent(server, repository, what, to, options);
  return agent.onDuty(false, async (report) => {
    for (;;) {
      const { artifact } = await agent.ask({}, { ...options, retry: true });
      if (!artifact) throw agent.nothingServed();
      const rejection = await agent.rejection();
      if (rejection)
        options.onWarning?.(
          `${rejection.version} is tried again, although this host had left it. ${rejection.problem}`,
        );
      void report();
      const result = await agent.install(artifact);
      if (result) return result;
    }
  });
}
