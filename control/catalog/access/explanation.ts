import type { z } from 'zod';
import type { Action, Explanation, Grant } from '../../../shared/api/access.js';
import { covers, formatGrant, rootOf, type Scope } from '../../../shared/api/grant-scope.js';
import { type Operations, operations } from '../../../shared/api/operations.js';
import { ANONYMOUS } from '../../../shared/credentials.js';
import { SluiceError } from '../../../shared/errors.js';
import {
  getGroup,
  getPrincipal,
  type Handler,
  holds,
  type PrincipalRow,
  readHandler,
  requireAdmin,
} from '../../identity/index.js';
import type { Queries } from '../../platform/index.js';
import { declaredStage } from '../releases/gates.js';
import { findRepositories, openRepository, type RepositoryRow, withRules } from '../repositories.js';

type Question = z.output<Operations['explainRight']['query']>;
type SourcedGrant = Explanation['grants'][number];

const SHOWN_GRANTS = 20;
const CHANGES_ARTIFACTS: readonly Action[] = ['upload', 'overwrite', 'delete', 'annotate'];

function scopeAsked({ path, package: name }: Question): Scope {
  if (path !== undefined && name !== undefined)
    throw new SluiceError('invalid_request', 'Give either path or package, not both.');
  if (path !== undefined) return { kind: 'asset', key: rootOf(path, 'asset') };
  return name === undefined ? 'everywhere' : { kind: 'package', key: rootOf(name, 'package') };
}

/** The principal's grants in a repository: its own, then those of its groups, then the public ones. */
async function grantsIn(sql: Queries, principal: PrincipalRow, repository: string): Promise<SourcedGrant[]> {
  const isHere = (grant: Grant): boolean => grant.repository === repository || grant.repository === '*';
  const everyone = principal.name === ANONYMOUS ? undefined : await getPrincipal(sql, ANONYMOUS);
  const ofPrincipal = ({ name, grants }: PrincipalRow): SourcedGrant[] =>
    grants.filter(isHere).map((grant) => ({ ...grant, principal: name }));
  const grants = ofPrincipal(principal);
  for (const group of principal.groups)
    grants.push(...(await getGroup(sql, group)).grants.filter(isHere).map((grant) => ({ ...grant, group })));
  return [...grants, ...(everyone && !everyone.disabled ? ofPrincipal(everyone) : [])];
}

function describeGrant({ group, principal, ...grant }: SourcedGrant, name: string): string {
  const source =
    group === undefined ? (principal === name ? 'Its own grant' : 'The public grant') : `The group ${group}'s grant`;
  return `${source} ${formatGrant(grant)}`;
}

/** What stands in the way although a grant gives the right. */
async function obstacles(
  sql: Queries,
  principal: PrincipalRow,
  repository: RepositoryRow,
  { action, stage }: Question,
): Promise<string[]> {
  const found: string[] = [];
  if (repository.readOnly && (CHANGES_ARTIFACTS.includes(action) || stage !== undefined))
    found.push(`${repository.name} is read-only.`);
  if (stage === undefined) return found;
  const { group } = declaredStage(await withRules(sql, repository), stage);
  if (group !== undefined && !principal.groups.includes(group))
    found.push(`The stage ${stage} requires the group ${group}, and ${principal.name} is not a member.`);
  return found;
}

export const explanationHandler: Handler = readHandler(
  operations.explainRight,
  async ({ caller, params, query }, sql) => {
    if (params.name !== caller.name) requireAdmin(caller);
    const { action, stage } = query;
    if (stage !== undefined && action !== 'promote')
      throw new SluiceError('invalid_request', 'Only the action "promote" concerns a stage.');
    const scope = scopeAsked(query);
    const principal = await getPrincipal(sql, params.name);
    const { name } = principal;
    // To someone with no right in it, a repository that exists is explained like one that does not.
    const repository = (await findRepositories(sql, [query.repository])).get(query.repository);
    if (caller.admin) await openRepository(sql, caller, query.repository);
    const isVisible = repository !== undefined && holds(caller, repository.id, 'any', 'anywhere');

    const here = await grantsIn(sql, principal, query.repository);
    const gives = ({ actions, pathPrefix }: SourcedGrant): boolean =>
      actions.includes(action) && covers(pathPrefix ?? null, scope);
    const giving = here.filter(gives).slice(0, SHOWN_GRANTS);
    const hasRight = principal.admin || giving.length > 0;
    const against = [
      ...(principal.disabled ? [`${name} is disabled.`] : []),
      ...(hasRight
        ? []
        : [
            `No grant gives ${name} the right "${action}" ${scope === 'everywhere' ? `in all of ${query.repository}` : 'there'}.`,
          ]),
      ...(isVisible ? await obstacles(sql, principal, repository, query) : []),
      ...(hasRight && !repository ? [`There is no repository ${query.repository}.`] : []),
    ];
    const misses = (hasRight ? [] : here.slice(0, SHOWN_GRANTS)).map(
      (grant) =>
        `${describeGrant(grant, name)} ${grant.actions.includes(action) ? `covers only ${JSON.stringify(grant.pathPrefix)}` : `lacks "${action}"`}.`,
    );
    const reasons = [
      ...against,
      ...(principal.admin ? [`${name} is an admin.`] : []),
      ...giving.map((grant) => `${describeGrant(grant, name)} gives "${action}".`),
      ...misses,
      ...(principal.claimedGroupIds.length > 0
        ? ['Groups that come from single sign-on count only in a sign-in through it.']
        : []),
    ];
    return { allowed: against.length === 0, reasons, grants: giving };
  },
);
