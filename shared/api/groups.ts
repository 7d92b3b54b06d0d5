import { z } from 'zod';
import { MAX_GRANTS } from '../limits.js';
import { Grant, NewGrant, NewGrantsHere } from './access.js';
import {
  API,
  EditVersion,
  inRepository,
  Name,
  noContent,
  pageOf,
  paging,
  plain,
  REPOSITORY,
  SingleLineText,
  Time,
} from './fields.js';
import type { Operation } from './operation.js';

export const Group = z
  .object({ name: z.string(), description: z.string(), grants: z.array(Grant), createdAt: Time, version: EditVersion })
  .meta({ id: 'Group' });
export type Group = z.output<typeof Group>;

export const Member = z
  .object({ principal: z.string(), bySso: z.boolean().describe('Only its last single sign-on made it a member') })
  .meta({ id: 'Member' });
export type Member = z.output<typeof Member>;

const GroupGrantsHere = z.object({
  group: z.string(),
  grants: z.array(Grant.omit({ repository: true })),
  version: EditVersion.describe("The group's version. For one that has no grants here, If-Match may also name 0."),
});

const settings = z.strictObject({
  description: SingleLineText.max(500).optional(),
  grants: z.array(NewGrant).max(MAX_GRANTS).optional(),
});

const GROUP = `${API}/groups/{name}`;
const byName = z.object({ name: z.string() });
const onGroup = { ...plain, path: GROUP, params: byName, repeat: 'runs-again', status: 200, response: Group } as const;
const onMember = {
  ...onGroup,
  ...noContent,
  path: `${GROUP}/members/{principal}`,
  params: byName.extend({ principal: z.string() }),
} as const;

export const groupOperations = {
  listGroups: {
    ...onGroup,
    method: 'GET',
    path: `${API}/groups`,
    summary: 'List groups',
    params: plain.params,
    query: paging,
    response: pageOf(Group),
  },
  createGroup: {
    ...plain,
    method: 'POST',
    path: `${API}/groups`,
    summary: 'Create a group, whose members hold its grants',
    repeat: 'saved-result',
    body: settings.extend({ name: Name }),
    status: 201,
    response: Group,
  },
  getGroup: { ...onGroup, method: 'GET', summary: 'Show a group' },
  updateGroup: {
    ...onGroup,
    method: 'PATCH',
    summary: 'Change a group. `grants` replaces all of its grants.',
    conditional: true,
    body: settings,
  },
  deleteGroup: {
    ...onGroup,
    ...noContent,
    method: 'DELETE',
    summary: 'Delete a group. Its members lose its grants.',
    conditional: true,
  },
  listMembers: {
    ...onGroup,
    method: 'GET',
    path: `${GROUP}/members`,
    summary: "List a group's members",
    query: paging,
    response: pageOf(Member),
  },
  addMember: { ...onMember, method: 'PUT', summary: 'Make a principal a member of a group' },
  removeMember: { ...onMember, method: 'DELETE', summary: 'Take a principal out of a group' },
  listGroupGrants: {
    ...onGroup,
    method: 'GET',
    path: `${REPOSITORY}/group-grants`,
    summary: "List the groups' grants that name this repository",
    params: inRepository,
    query: paging,
    response: pageOf(GroupGrantsHere),
  },
  setGroupGrants: {
    ...onGroup,
    method: 'PUT',
    path: `${REPOSITORY}/group-grants/{name}`,
    summary: "Replace a group's grants in this repository, with no more than the caller holds",
    conditional: true,
    params: inRepository.extend(byName.shape),
    body: NewGrantsHere,
    response: GroupGrantsHere,
  },
} as const satisfies Record<string, Operation>;
