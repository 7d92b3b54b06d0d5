import { z } from 'zod';
import {
  API,
  Count,
  Decimal,
  EditVersion,
  Flag,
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
import { Retention, ShownRetention } from './retention.js';
import { DeclaredStages, ShownStages } from './stages.js';

export const Repository = z
  .object({
    name: z.string(),
    quotaBytes: Decimal.nullable(),
    usedBytes: Decimal,
    reservedBytes: Decimal,
    allowVersionReplace: z.boolean(),
    verifyOnRead: z.boolean().describe('Always true. The SDK of 0.1.0 refuses a repository without it.'),
    readOnly: z.boolean(),
    retention: ShownRetention.nullable(),
    stages: ShownStages.nullable(),
    scratch: z.boolean(),
    createdAt: Time,
    version: EditVersion,
  })
  .meta({ id: 'Repository' });
export type Repository = z.output<typeof Repository>;

const settings = z.strictObject({
  quotaBytes: Count.nullable().optional(),
  allowVersionReplace: z.boolean().optional(),
  readOnly: z
    .boolean()
    .optional()
    .describe('Refuses every change to its artifacts, but for their status and references'),
  retention: Retention.nullable().optional(),
  stages: DeclaredStages.nullable()
    .optional()
    .describe('The only stages that can be used, and their gates. Null allows any.'),
});

export const repositoryOperations = {
  listRepositories: {
    ...plain,
    method: 'GET',
    path: `${API}/repositories`,
    summary: 'List the repositories in which the caller holds a right',
    public: true,
    repeat: 'runs-again',
    query: paging,
    status: 200,
    response: pageOf(Repository),
  },
  createRepository: {
    ...plain,
    method: 'POST',
    path: `${API}/repositories`,
    summary: 'Create a repository',
    repeat: 'saved-result',
    body: settings.extend({
      name: Name,
      scratch: z
        .boolean()
        .optional()
        .describe('Lets an admin purge it with all that it holds. Cannot be changed later.'),
    }),
    status: 201,
    response: Repository,
  },
  getRepository: {
    ...plain,
    method: 'GET',
    path: REPOSITORY,
    summary: 'Show a repository and its use of space',
    public: true,
    repeat: 'runs-again',
    params: inRepository,
    status: 200,
    response: Repository,
  },
  updateRepository: {
    ...plain,
    method: 'PATCH',
    path: REPOSITORY,
    summary: "Change a repository's settings",
    repeat: 'runs-again',
    conditional: true,
    params: inRepository,
    body: settings,
    status: 200,
    response: Repository,
  },
  deleteRepository: {
    ...plain,
    ...noContent,
    method: 'DELETE',
    path: REPOSITORY,
    summary: 'Delete an empty repository, or purge a scratch one',
    repeat: 'runs-again',
    conditional: true,
    params: inRepository,
    query: z.strictObject({ purge: Flag.optional().describe('Also destroys its artifacts, at once and for good') }),
  },
} as const satisfies Record<string, Operation>;
