import { z } from 'zod';
import { MAX_DECLARED_STAGES } from '../limits.js';
import { ARTIFACT, artifactById, PackageArtifact, packageName } from './catalog.js';
import {
  ChangeReason,
  EditVersion,
  Id,
  inRepository,
  Name,
  noContent,
  pageOf,
  paging,
  plain,
  REPOSITORY,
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

const StagedVersion = PackageArtifact.pick({
  id: true,
  version: true,
  size: true,
  sha256: true,
  status: true,
  flagged: true,
});

export const Stage = z
  .object({
    repository: z.string(),
    group: z.string(),
    name: z.string(),
    stage: z.string(),
    serves: StagedVersion.nullable().describe('What a download by this stage gets'),
    previous: StagedVersion.nullable().describe('What it would serve after a rollback'),
    changedBy: z.string().nullable().describe('Who last changed what it serves'),
    changedAt: Time.nullable(),
    version: EditVersion.describe(
      'Changes with serves and with previous. It is 0 for a stage that has never been used.',
    ),
  })
  .meta({ id: 'Stage' });
export type Stage = z.output<typeof Stage>;

export const StageEntry = z
  .object({ stage: z.string(), artifact: PackageArtifact, served: z.boolean() })
  .meta({ id: 'StageEntry' });

const NamedVersion = StagedVersion.pick({ id: true, version: true });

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
const ofStages = paging.extend({ ...packageName, stage: Name.optional() });

export const stageOperations = {
  stageVersion: {
    ...inStage,
    method: 'PUT',
    summary: "Move a package version to the top of a stage. If-Match takes the stage's version.",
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
      "Take the version that a stage serves out of it, and give the one that it serves now. If-Match takes the stage's version.",
    repeat: 'saved-result',
    conditional: true,
    params: inRepository,
    body: z.strictObject({ ...packageName, stage: Name, reason: ChangeReason.optional() }),
    status: 200,
    response: ServedVersion,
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
    query: paging.extend({ stage: Name.optional() }),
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
