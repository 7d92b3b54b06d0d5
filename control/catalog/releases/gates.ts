import { objectOf } from '../../../shared/api/grant-scope.js';
import type { DeclaredStage } from '../../../shared/api/stages.js';
import { SluiceError } from '../../../shared/errors.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { groupNamesOf, requireRight } from '../../identity/index.js';
import type { Queries } from '../../platform/index.js';
import type { VersionRow } from '../artifacts.js';
import { type Author, withRules } from '../repositories.js';
import { stagesRollingOut } from './rollouts.js';
import { readStage, stagesServing } from './stage-states.js';

interface Declaring {
  name: string;
  stages: readonly DeclaredStage[] | null;
}

/** Refuses a name that the repository does not declare, if it declares any. */
export function declaredStage({ name: repository, stages }: Declaring, name: string): DeclaredStage {
  const declared = stages ? stages.find((stage) => stage.name === name) : { name };
  if (declared) return declared;
  const names = stages?.map((stage) => stage.name) ?? [];
  const message = `${repository} has no stage ${name}. Its stages are ${names.join(', ')}.`;
  throw new SluiceError('stage_unknown', message, { details: { stages: names } });
}

interface Lack {
  stage: string;
  requires: 'approval' | 'stage' | 'group';
  /** Of the earlier stage, or of the group. */
  name?: string;
  message: string;
}

/** A version that is to be served must meet all of a stage's gates. Any other change of the stage needs only its group. */
interface Applicant {
  caller: string;
  groups: readonly string[];
  version?: { title: string; isApproved: boolean; stages: readonly string[] } | undefined;
}

function lacksAt(
  { name: stage, requiresApproval, after, group }: DeclaredStage,
  { caller, groups, version }: Applicant,
): Lack[] {
  const lacks: Lack[] = [];
  if (version && requiresApproval && !version.isApproved)
    lacks.push({
      stage,
      requires: 'approval',
      message: `${stage} takes only approved versions, and ${version.title} is not approved.`,
    });
  if (version && after !== undefined && !version.stages.includes(after))
    lacks.push({
      stage,
      requires: 'stage',
      name: after,
      message: `${stage} takes only versions that are in ${after}, and ${version.title} is not.`,
    });
  if (group !== undefined && !groups.includes(group))
    lacks.push({
      stage,
      requires: 'group',
      name: group,
      message: `Only the group ${group} may change ${stage}, and ${caller} is not a member.`,
    });
  return lacks;
}

async function stacksHolding(sql: Queries, artifactId: string): Promise<string[]> {
  const rows = await sql<{ stage: string }[]>`select stage from stages where artifact_id = ${artifactId}`;
  return rows.map(({ stage }) => stage);
}

/** For a change of these stages. `arriving` is the version that they would then serve, with the status that it would have. */
export async function requireGates(
  sql: Queries,
  { caller, repository }: Omit<Author, 'actor'>,
  stages: readonly string[],
  arriving?: VersionRow,
): Promise<void> {
  if (stages.length === 0) return;
  const gated = (await withRules(sql, repository)).stages?.filter(({ name }) => stages.includes(name)) ?? [];
  if (gated.length === 0) return;
  const version = arriving && {
    title: formatIdentity(arriving),
    isApproved: arriving.status === 'approved',
    stages: await stacksHolding(sql, arriving.id),
  };
  const applicant = { caller: caller.name, groups: await groupNamesOf(sql, caller), version };
  const lacks = gated.flatMap((stage) => lacksAt(stage, applicant));
  if (lacks.length === 0) return;
  const missing = lacks.map(({ message, ...lack }) => lack);
  throw new SluiceError('gate_failed', lacks.map(({ message }) => message).join(' '), { details: { missing } });
}

/** For deleting or deprecating a version. If a stage serves it or rolls it out, that is a release, which must be meant and allowed. */
export async function requireUnserved(
  sql: Queries,
  author: Omit<Author, 'actor'>,
  row: VersionRow,
  isForced = false,
): Promise<void> {
  const stages = [...(await stagesServing(sql, row.id)), ...(await stagesRollingOut(sql, row.id))];
  const [first, ...others] = stages;
  if (first === undefined) return;
  if (!isForced) {
    const { previous, rollout } = await readStage(sql, author.repository, { ...row, stage: first });
    const also = others.length > 0 ? ` It is also served by ${others.slice(0, 10).join(', ')}.` : '';
    const use =
      rollout?.artifact.id === row.id
        ? `gives ${formatIdentity(row)} to ${rollout.percent}% of its hosts`
        : `serves ${formatIdentity(row)}, and would then serve ${previous?.version ?? 'nothing'}`;
    const message = `${first} ${use}.${also} Stage another version first, or force this change.`;
    throw new SluiceError('served', message, { details: { stages } });
  }
  requireRight(author.caller, author.repository, 'promote', objectOf(row));
  await requireGates(sql, author, stages);
}
