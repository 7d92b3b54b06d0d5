import { z } from 'zod';
import { MAX_DECLARED_STAGES, MAX_HOSTS, MAX_ROLLOUT_STEPS } from '../limits.js';
import { ARTIFACT, artifactById, PackageArtifact, packageName } from './catalog.js';
import {
  ChangeReason,
  Count,
  EditVersion,
  Id,
  inRepository,
  Name,
  noContent,
  pageOf,
  paging,
  plain,
  REPOSITORY,
  Text,
  Time,
} from './fields.js';
import type { Operation } from './operation.js';

const DeclaredStage = z.strictObject({
  name: Name,
  requiresApproval: z.boolean().optional().describe('Only an approved version can be staged'),
  after: Name.optional().describe('Only a version that is in this earlier stage can be staged'),
  group: Name.optional().describe('Only members of this group can change the stage'),
});
export type DeclaredStage = z.output<typeof DeclaredStage>;

export const DeclaredStages = z
  .array(DeclaredStage)
  .min(1)
  .max(MAX_DECLARED_STAGES)
  .superRefine((stages, context) => {
    for (const [index, { name, after }] of stages.entries()) {
      const earlier = stages.slice(0, index).map((stage) => stage.name);
      const refuse = (field: string, message: string): void =>
        context.addIssue({ code: 'custom', path: [index, field], message });
      if (earlier.includes(name)) refuse('name', `declares ${name} a second time`);
      if (after !== undefined && !earlier.includes(after))
        refuse('after', `must be a stage that is declared before ${name}`);
    }
  });

export const ShownStages = z.array(z.object(DeclaredStage.shape));

export const StagedVersion = PackageArtifact.pick({
  id: true,
  version: true,
  size: true,
  sha256: true,
  status: true,
  flagged: true,
});

const Steps = z
  .string()
  .regex(/^\d{1,3}(,\d{1,3})*$/, 'must be percentages such as 10 or 5,25,100')
  .transform((text) => text.split(',').map(Number))
  .refine(
    (steps) =>
      steps.length <= MAX_ROLLOUT_STEPS && steps.every((step, at) => step > (steps[at - 1] ?? 0) && step <= 100),
    `must be up to ${MAX_ROLLOUT_STEPS} rising percentages from 1 to 100`,
  );

const Rollout = z.object({
  artifact: StagedVersion,
  percent: z.int().describe('Of the hosts, which get this version in place of the one that the stage serves'),
  steps: z.array(z.int()),
  maxFailures: z.int(),
  halted: z.string().nullable().describe('Why no further host gets the version'),
  startedBy: z.string(),
  startedAt: Time,
});

export const Stage = z
  .object({
    repository: z.string(),
    group: z.string(),
    name: z.string(),
    stage: z.string(),
    serves: StagedVersion.nullable().describe('What a download by this stage gets'),
    previous: StagedVersion.nullable().describe('What it would serve after a rollback'),
    rollout: Rollout.optional().describe('A version that only some hosts get so far'),
    changedBy: z.string().nullable().describe('Who last changed what it serves'),
    changedAt: Time.nullable(),
    version: EditVersion.describe(
      'Changes with serves and with previous, and with each step, halt or end of a rollout. It is 0 for a stage that has never been used.',
    ),
  })
  .meta({ id: 'Stage' });
export type Stage = z.output<typeof Stage>;

export const StageEntry = z
  .object({ stage: z.string(), artifact: PackageArtifact, served: z.boolean() })
  .meta({ id: 'StageEntry' });

export const NamedVersion = StagedVersion.pick({ id: true, version: true });

export const StageChange = z
  .object({
    stage: z.string(),
    action: z.enum([
      'staged',
      'unstaged',
      'rolled back',
      'deleted',
      'deprecated',
      'quarantined',
      'corrupt',
      'reinstated',
    ]),
    artifactId: Id,
    version: z.string(),
    serves: NamedVersion.nullish().describe(
      'What the stage served after this change. It may be absent in a line from release 0.1.0.',
    ),
    actor: z.string(),
    reason: z.string().nullable(),
    time: Time,
  })
  .meta({ id: 'StageChange' });
export type StageChange = z.output<typeof StageChange>;

/** The `data` of the event `stage.changed`. */
export const StageEvent = z.object({
  ...Stage.pick({ group: true, name: true, stage: true }).shape,
  ...StageChange.pick({ action: true, actor: true }).shape,
  served: NamedVersion.nullable(),
  serves: NamedVersion.nullable(),
  reason: z.string().optional(),
});
export type StageEvent = z.output<typeof StageEvent>;

const ServedVersion = PackageArtifact.extend({ stage: Stage });

const inStage = {
  ...plain,
  path: `${ARTIFACT}/stages/{stage}`,
  params: artifactById.extend({ stage: Name }),
  query: z.strictObject({ reason: ChangeReason.optional() }),
  repeat: 'runs-again',
  conditional: true,
} as const;
const reading = { ...plain, method: 'GET', params: inRepository, repeat: 'runs-again', status: 200 } as const;
const changeOfStage = z.strictObject({ ...packageName, stage: Name, reason: ChangeReason.optional() });
const ofStages = paging.extend({ ...packageName, stage: Name.optional() });

export const stageOperations = {
  stageVersion: {
    ...inStage,
    method: 'PUT',
    summary: "Move a package version to the top of a stage. If-Match takes the stage's version.",
    query: inStage.query.extend({
      percent: Steps.optional().describe(
        'Gives it to this share of the hosts first. With several, each follows once the one before has succeeded.',
      ),
      maxFailures: Count.pipe(z.int().max(MAX_HOSTS)).optional().describe('How many hosts may fail before it halts'),
    }),
    status: 200,
    response: ServedVersion,
  },
  unstageVersion: {
    ...inStage,
    ...noContent,
    method: 'DELETE',
    summary: "Take a package version out of a stage. If-Match takes the stage's version.",
  },
  rollBackStage: {
    ...plain,
    method: 'POST',
    path: `${REPOSITORY}/packages/stages/rollback`,
    summary:
      "End a stage's rollout, or else take the version that it serves out of it. Give the one that it serves now. If-Match takes the stage's version.",
    repeat: 'saved-result',
    conditional: true,
    params: inRepository,
    body: changeOfStage,
    status: 200,
    response: ServedVersion,
  },
  haltRollout: {
    ...plain,
    method: 'POST',
    path: `${REPOSITORY}/packages/rollout/halt`,
    summary: "Give a rollout's version to no further host. If-Match takes the stage's version.",
    repeat: 'saved-result',
    conditional: true,
    params: inRepository,
    body: changeOfStage,
    status: 200,
    response: Stage,
  },
  getStage: {
    ...reading,
    path: `${REPOSITORY}/packages/stage`,
    summary: "Show what a package's stage serves",
    public: true,
    query: z.strictObject({ ...packageName, stage: Name }),
    response: Stage,
  },
  listRepositoryStages: {
    ...reading,
    path: `${REPOSITORY}/stages`,
    summary: 'List what every stage of every package serves, by package and stage',
    public: true,
    query: paging.extend({
      ...packageName,
      name: Text.optional().describe('Only this package'),
      stage: Name.optional(),
    }),
    response: pageOf(Stage),
  },
  listStages: {
    ...reading,
    path: `${REPOSITORY}/packages/stages`,
    summary: "List what is in a package's stages, the latest staged first",
    public: true,
    query: ofStages,
    response: pageOf(StageEntry),
  },
  listStageHistory: {
    ...reading,
    path: `${REPOSITORY}/packages/stages/history`,
    summary: "List the changes to a package's stages, newest first",
    query: ofStages,
    response: pageOf(StageChange),
  },
} as const satisfies Record<string, Operation>;
