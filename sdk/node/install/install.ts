import { hostname } from 'node:os';
import type { PackageArtifact } from '../../../shared/api/catalog.js';
import { HostName, type Target } from '../../../shared/api/rollouts.js';
import { codeOf, messageOf, SluiceError } from '../../../shared/errors.js';
import { HOST_REPORT_SECONDS, MAX_KEPT_VERSIONS } from '../../../shared/limits.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import type { StageRef } from '../../client/rollouts.js';
import { refusal, SluiceClientError, SluiceHttpError } from '../../errors.js';
import type { Api, CallOptions } from '../../http/api.js';
import { within } from '../../options.js';
import { isTemporary } from '../../retry-rules.js';
import { explainFullDisk } from './disk.js';
import { InstallFolder } from './folder.js';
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

/** `lookAgain` runs between the download and the switch, and tells whether the running version is quarantined. */
export async function installVersion(
  server: Server,
  folder: InstallFolder,
  wanted: Wanted,
  options: InstallOptions,
  lookAgain?: () => Promise<boolean>,
): Promise<InstallResult> {
  const keep = within('keep', options.keep ?? 3, 1, MAX_KEPT_VERSIONS);
  const { installed, reusedBytes } = await prepare(server, folder, wanted, options);
  try {
    const isQuarantined = (await lookAgain?.()) ?? false;
    const switched = await activate(folder, installed, { keep, isQuarantined }, options);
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

  /** `running` is by default the folder's running version. */
  async ask(
    query: { after?: string | undefined; waitSeconds?: number; running?: string },
    options: CallOptions,
  ): Promise<Target> {
    const running = query.running ?? (await this.folder.read()).versions[0]?.id;
    return this.server.api.getTarget({ ...this.#names, ...query, running }, options);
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
    const lookAgain = async (): Promise<boolean> => {
      const now = await this.ask({}, { ...options, retry: true });
      if (now.artifact?.staging !== artifact.staging) throw new StageMoved();
      return now.quarantined;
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
      const body = { running: running ?? null, failure: this.#failure ?? rejected[0], watching };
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
      void report();
      const result = await agent.install(artifact);
      if (result) return result;
    }
  });
}
