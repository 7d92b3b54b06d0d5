import { rolloutOperations, type RolloutStatus } from '../../shared/api/rollouts.js';
import type { Stage } from '../../shared/api/stages.js';
import { callOnce } from '../http/api.js';
import type { Connection } from '../http/connection.js';
import type { RetryOptions } from '../options.js';
import { sleep } from '../timers.js';

const POLL_MS = 500;

export interface StageRef {
  /** Default: none. */
  group?: string | undefined;
  name: string;
  stage: string;
}

export interface RolloutOptions extends RetryOptions {
  /** The version to wait for. Without a build, any of its builds will do. Default: the newest at the first look. */
  version?: string | undefined;
  /** After this it gives the status as it is, with the outcome `waiting`. Default: no limit. */
  timeoutMs?: number | undefined;
  /** Called after each look, until the rollout has ended. */
  onProgress?: ((status: RolloutStatus) => void) | undefined;
}

function isNewest({ rollout, serves }: Stage, version: string): boolean {
  const [newest, wanted] = [(rollout?.artifact ?? serves)?.version.toLowerCase() ?? '', version.toLowerCase()];
  return newest === wanted || newest.startsWith(`${wanted}+`);
}

export async function waitForRollout(
  connection: Connection,
  of: StageRef & { repository: string },
  options: RolloutOptions,
): Promise<RolloutStatus> {
  const { signal, onProgress, timeoutMs = Infinity } = options;
  const deadline = performance.now() + timeoutMs;
  const { repository, group, name, stage } = of;
  const read = (): Promise<RolloutStatus> =>
    connection
      .budget(options)
      .run(() => callOnce(connection, rolloutOperations.getRollout, { repository, group, name, stage }, { signal }));

  let status = await read();
  const awaited = options.version ?? (status.stage.rollout?.artifact ?? status.stage.serves)?.version;
  for (;;) {
    // Hosts that have gone back to the earlier version are no success of this one.
    if (awaited !== undefined && !isNewest(status.stage, awaited)) return { ...status, outcome: 'failed' };
    if (status.outcome !== 'waiting' || performance.now() >= deadline) return status;
    onProgress?.(status);
    await sleep(POLL_MS, signal);
    status = await read();
  }
}
