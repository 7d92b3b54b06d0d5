import { objectOf } from '../../../shared/api/grant-scope.js';
import { SluiceError } from '../../../shared/errors.js';
import { callerOfActor, requireRight } from '../../identity/index.js';
import { type Database, only, type Queries, requireWritable, SYSTEM, type Transaction } from '../../platform/index.js';
import { findArtifacts, type VersionRow } from '../artifacts.js';
import { openRepository } from '../repositories.js';
import { requireGates } from './gates.js';
import { countHosts, outcomeOf } from './hosts.js';
import {
  advanceRollout,
  cutoffFor,
  findRollout,
  haltRollout,
  type RolloutRow,
  selectRollouts,
  type StageName,
} from './rollouts.js';
import { putOnStage } from './stages.js';

const ROLLOUTS_AT_ONCE = 100;
const FIRST: StageName = { packageId: 0, stage: '' };

type Step = { halt: string } | { percent: number };

async function dueStep(sql: Queries, rollout: RolloutRow): Promise<Step | undefined> {
  const tally = await countHosts(sql, rollout, 'in rollout');
  const outcome = outcomeOf(tally, rollout.maxFailures);
  if (outcome === 'failed') return { halt: `It failed on ${tally.failed} ${tally.failed === 1 ? 'host' : 'hosts'}.` };
  // A step that began before its hosts were known would wait for ever, so its share is taken again.
  const isEmpty = tally.current + tally.pending + tally.lost === 0;
  if (isEmpty && (await cutoffFor(sql, rollout, rollout.percent)) > rollout.cutoff) return { percent: rollout.percent };
  const percent = rollout.steps.find((step) => step > rollout.percent);
  return outcome === 'succeeded' && percent !== undefined ? { percent } : undefined;
}

/** Each step needs what staging the version would need now of whoever started the rollout. */
async function refusalOf(sql: Queries, rollout: RolloutRow, row: VersionRow): Promise<SluiceError | undefined> {
  try {
    const caller = await callerOfActor(sql, rollout.actor);
    const repository = await openRepository(sql, caller, rollout.repository);
    requireRight(caller, repository, 'promote', objectOf(row));
    requireWritable(repository);
    await requireGates(sql, { caller, repository }, [rollout.stage], row);
    return undefined;
  } catch (error) {
    if (error instanceof SluiceError && error.status < 500) return error;
    throw error;
  }
}

async function takeStep(tx: Transaction, name: StageName): Promise<void> {
  const { sql } = tx;
  const rollout = await findRollout(sql, name);
  const step = rollout?.halted === null ? await dueStep(sql, rollout) : undefined;
  if (!rollout || !step) return;
  if ('halt' in step) return haltRollout(tx, SYSTEM, rollout, step.halt);
  const row = only(await findArtifacts<VersionRow>(sql, [rollout.artifactId]));
  const refusal = await refusalOf(sql, rollout, row);
  const { actor, reason, stage } = rollout;
  if (refusal) await haltRollout(tx, SYSTEM, rollout, `${actor.name} can no longer stage it. ${refusal.message}`);
  else if (step.percent < 100) await advanceRollout(tx, rollout, step.percent);
  else await putOnStage(tx, { actor, action: 'staged', reason: reason ?? undefined }, row, stage, rollout.maxFailures);
}

/** Halts the rollouts whose hosts have failed, and widens those whose hosts have succeeded. It goes round all of them. */
export class RolloutStepper {
  #last = FIRST;

  constructor(private readonly database: Database) {}

  async takeDue(): Promise<void> {
    const { database } = this;
    const sql = database.reads;
    const rollouts = await sql<RolloutRow[]>`
      ${selectRollouts(sql)} where o.halted is null and (o.package_id, o.stage) > (${this.#last.packageId}, ${this.#last.stage})
      order by o.package_id, o.stage limit ${ROLLOUTS_AT_ONCE}`;
    this.#last = rollouts[ROLLOUTS_AT_ONCE - 1] ?? FIRST;
    for (const rollout of rollouts)
      if (await database.search('rollouts', (each) => dueStep(each, rollout)))
        await database.change('stepRollout', (tx) => takeStep(tx, rollout));
  }
}
