import { isDeepStrictEqual } from 'node:util';
import type { Grant } from '../../../shared/api/access.js';
import { Name } from '../../../shared/api/fields.js';
import { rootOf } from '../../../shared/api/grant-scope.js';
import { type Operations, operations } from '../../../shared/api/operations.js';
import { ANONYMOUS } from '../../../shared/credentials.js';
import { SluiceError } from '../../../shared/errors.js';
import { MAX_GRANTS } from '../../../shared/limits.js';
import {
  type Call,
  getGroup,
  getPrincipal,
  grantsAfter,
  type GrantsInRepository,
  type Handler,
  type Holder,
  holds,
  PRINCIPALS_AT_ONCE,
  readHandler,
  requireAdmin,
  requireRight,
  updateGroup,
  updatePrincipal,
  writeHandler,
} from '../../identity/index.js';
import { decodeCursor, pageWithinBytes, type Queries } from '../../platform/index.js';
import { openRepository, type RepositoryRow } from '../repositories.js';

/** Nobody can grant more than they hold. What the principal has already is not a gift of the caller's. */
function requireHeld(
  caller: Holder,
  repositoryId: number,
  { actions, pathPrefix }: Grant,
  before: readonly Grant[],
): void {
  const scope =
    pathPrefix === undefined ? 'everywhere' : ({ kind: 'asset', key: rootOf(pathPrefix, 'asset') } as const);
  for (const action of actions) {
    if (holds(caller, repositoryId, action, scope)) continue;
    if (before.some((grant) => grant.pathPrefix === pathPrefix && grant.actions.includes(action))) continue;
    throw new SluiceError('permission_missing', `${caller.name} cannot grant "${action}" there, not holding it.`, {
      details: { action },
    });
  }
}

type SettingGrants = Call<Operations['setGrants']> | Call<Operations['setGroupGrants']>;

async function openManaged(
  sql: Queries,
  { caller, params }: { caller: Holder; params: { repository: string } },
): Promise<RepositoryRow> {
  const repository = await openRepository(sql, caller, params.repository);
  requireRight(caller, repository, 'manage', 'everywhere');
  return repository;
}

/** All the grants of a principal or a group, once the request has replaced those in the repository. Nothing if they are the same. */
function grantsAfterEdit(
  { caller, body, conditions, expectVersion }: SettingGrants,
  repository: RepositoryRow,
  owner: { name: string; grants: Grant[]; version: number },
): Grant[] | undefined {
  const here = owner.grants.filter((grant) => grant.repository === repository.name);
  // A manager cannot see the version of an owner that the listing does not show.
  if (here.length > 0 || conditions.ifMatch !== '"0"') expectVersion(owner);
  const given = body.grants.map((grant) => ({ repository: repository.name, ...grant }));
  for (const grant of given) requireHeld(caller, repository.id, grant, here);
  const grants = [...owner.grants.filter((grant) => !here.includes(grant)), ...given];
  if (grants.length > MAX_GRANTS)
    throw new SluiceError('too_many', `${owner.name} can have at most ${MAX_GRANTS} grants.`);
  return isDeepStrictEqual(given, here) ? undefined : grants;
}

async function pageOfGrants<Item>(
  sql: Queries,
  call: Call<Operations['listGrants']> | Call<Operations['listGroupGrants']>,
  table: 'grants' | 'group_grants',
  show: (row: GrantsInRepository) => Item,
): Promise<{ items: Item[]; next: string | null }> {
  const { after, limit } = call.query;
  const { id } = await openManaged(sql, call);
  const rows = grantsAfter(sql, table, id, decodeCursor(Name, after) ?? '', limit + 1);
  return pageWithinBytes(rows, limit, (row) => row.name, show, PRINCIPALS_AT_ONCE);
}

export const grantHandlers: Handler[] = [
  readHandler(operations.listGrants, (call, sql) =>
    pageOfGrants(sql, call, 'grants', ({ name, ...row }) => ({ principal: name, ...row })),
  ),

  readHandler(operations.listGroupGrants, (call, sql) =>
    pageOfGrants(sql, call, 'group_grants', ({ name, ...row }) => ({ group: name, ...row })),
  ),

  writeHandler(operations.setGrants, async (call, tx) => {
    const repository = await openManaged(tx.sql, call);
    const principal = await getPrincipal(tx.sql, call.params.name);
    if (principal.name === ANONYMOUS) requireAdmin(call.caller);
    const grants = grantsAfterEdit(call, repository, principal);
    const { version } = grants ? await updatePrincipal(tx, call.actor, principal, { grants }) : principal;
    if (grants) tx.restrict(principal.id);
    return { principal: principal.name, grants: call.body.grants, version };
  }),

  writeHandler(operations.setGroupGrants, async (call, tx) => {
    const repository = await openManaged(tx.sql, call);
    const group = await getGroup(tx.sql, call.params.name);
    const grants = grantsAfterEdit(call, repository, group);
    const { version } = grants ? await updateGroup(tx, call.actor, group, { grants }) : group;
    return { group: group.name, grants: call.body.grants, version };
  }),
];
