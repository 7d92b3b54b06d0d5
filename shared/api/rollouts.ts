import { z } from 'zod';
import { MAX_KEPT_IN_POLL, MAX_PROBLEM_LENGTH } from '../limits.js';
import { packageName } from './catalog.js';
import {
  Decimal,
  Id,
  inRepository,
  Name,
  noContent,
  pageOf,
  paging,
  plain,
  REPOSITORY,
  SingleLineText,
  Time,
  waiting,
} from './fields.js';
import type { Operation } from './operation.js';
import { Stage, StagedVersion } from './stages.js';

export const HostName = z
  .string()
  .regex(
    /^[\w][\w.:@-]{0,252}$/,
    'must have 1 to 253 letters, digits or . _ - : @, and begin with a letter or a digit',
  );

const Version = SingleLineText.max(128);
const Staging = Decimal.describe('Names one staging of a version. Staging it anew gives another.');

export const Target = z
  .object({
    artifact: StagedVersion.pick({ id: true, version: true, size: true, sha256: true })
      .extend({ staging: Staging })
      .nullable()
      .describe('What the host should run. Null while the stage serves nothing.'),
    quarantined: z.array(Id).describe('Those of running and kept that are quarantined'),
    stale: z.literal(true).optional().describe('From a site that is cut off, and cannot tell what is quarantined'),
    cursor: z.string().describe('Give it as after, to wait for another answer'),
  })
  .meta({ id: 'Target' });
export type Target = z.output<typeof Target>;

const running = { id: Id, version: Version };
const failure = { staging: Staging, version: Version, problem: SingleLineText.max(MAX_PROBLEM_LENGTH) };

export const HostReport = z.strictObject({
  running: z.strictObject(running).nullable(),
  failure: z.strictObject(failure).optional().describe('Of its last attempt to install'),
  watching: z.boolean().default(false).describe('Whether it will go on reporting'),
});
export type HostReport = z.output<typeof HostReport>;

export const HostState = z
  .enum(['current', 'pending', 'failed', 'silent'])
  .describe('It runs what it should, has yet to install that, failed to, or has stopped reporting');
export type HostState = z.output<typeof HostState>;

export const Host = z
  .object({
    host: z.string(),
    principal: z.string(),
    state: HostState,
    running: z.object(running).nullable(),
    wanted: z.string().nullable().describe('The version that it should run'),
    problem: z.string().nullable().describe('Why it failed'),
    reportedAt: Time,
  })
  .meta({ id: 'Host' });
export type Host = z.output<typeof Host>;

export const RolloutStatus = z
  .object({
    stage: Stage,
    outcome: z
      .enum(['waiting', 'succeeded', 'failed'])
      .describe('succeeded: every host that is to change has done so, and no further step follows by itself'),
    hosts: z.record(HostState, z.int()),
    versions: z
      .array(z.object({ version: z.string().nullable(), hosts: z.int() }))
      .describe('What the hosts last reported to run: the 20 most common versions, with null for none'),
  })
  .meta({ id: 'RolloutStatus' });
export type RolloutStatus = z.output<typeof RolloutStatus>;

const ROLLOUT = `${REPOSITORY}/packages/rollout`;
const ofStage = z.strictObject({ ...packageName, stage: Name });
const common = { ...plain, params: inRepository, repeat: 'runs-again' } as const;
const reading = { ...common, method: 'GET', status: 200 } as const;
const ofHost = { ...common, ...noContent, path: `${ROLLOUT}/host`, query: ofStage.extend({ host: HostName }) };

export const rolloutOperations = {
  getTarget: {
    ...reading,
    precedesDownload: true,
    path: `${ROLLOUT}/target`,
    summary: 'Tell a host which version it should run, or wait until that answer changes',
    public: true,
    query: ofStage.extend({
      ...waiting.shape,
      host: HostName,
      running: Id.optional().describe('The artifact that it runs'),
      kept: z
        .string()
        .transform((text) => text.split(','))
        .pipe(z.array(Id).max(MAX_KEPT_IN_POLL))
        .optional()
        .describe('The artifacts that it could go back to, with commas between them'),
      after: z.string().max(64).optional(),
    }),
    response: Target,
  },
  reportHost: {
    ...ofHost,
    method: 'PUT',
    summary: "Say what one of the caller's hosts runs, and whether its last install failed",
    body: HostReport,
  },
  forgetHost: {
    ...ofHost,
    method: 'DELETE',
    summary: 'Forget the hosts of this name until they report again',
  },
  getRollout: {
    ...reading,
    path: ROLLOUT,
    summary: "Count a stage's hosts by their states, and say whether its last change has succeeded",
    query: ofStage,
    response: RolloutStatus,
  },
  listHosts: {
    ...reading,
    path: `${ROLLOUT}/hosts`,
    summary: "List a stage's hosts, by principal and name",
    query: paging.extend({ ...ofStage.shape, state: HostState.optional() }),
    response: pageOf(Host),
  },
} as const satisfies Record<string, Operation>;
