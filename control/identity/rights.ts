import type { PendingQuery, Row } from 'postgres';
import type { Action } from '../../shared/api/access.js';
import { covers, type Guarded, objectOf, rootOf, type Scope } from '../../shared/api/grant-scope.js';
import type { UploadTarget } from '../../shared/api/uploads.js';
import { ANONYMOUS, credentialMissing } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import type { Queries } from '../platform/index.js';

export interface HeldGrant {
  /** Null for every repository. */
  repositoryId: number | null;
  actions: readonly Action[];
  pathPrefix: string | null;
}

export interface Holder {
  name: string;
  admin: boolean;
  grants: readonly HeldGrant[];
  /** A token's transfer, which narrows all that its issuer holds. */
  transfer?: { repositoryId: number; artifactId: string | null; target: UploadTarget | null } | undefined;
}

/** A member of many groups has thousands of grants, of which a request concerns those of one repository. */
const byRepository = new WeakMap<readonly HeldGrant[], Map<number | null, HeldGrant[]>>();

function indexOf(grants: readonly HeldGrant[]): Map<number | null, HeldGrant[]> {
  let index = byRepository.get(grants);
  if (index) return index;
  byRepository.set(grants, (index = new Map<number | null, HeldGrant[]>()));
  for (const grant of grants) {
    const here = index.get(grant.repositoryId) ?? [];
    here.push(grant);
    index.set(grant.repositoryId, here);
  }
  return index;
}

function grantsFor(holder: Holder, repositoryId: number, action: Action | 'any'): HeldGrant[] {
  const index = indexOf(holder.grants);
  const here = [...(index.get(repositoryId) ?? []), ...(index.get(null) ?? [])];
  return action === 'any' ? here : here.filter((grant) => grant.actions.includes(action));
}

/** Comes before every refusal for want of a right, since a client that has sent no credential may have one. */
export function askForCredential({ name }: Holder): void {
  if (name === ANONYMOUS) throw credentialMissing();
}

/** A download token is further held to its one artifact where that is located. */
function tokenAllows({ transfer }: Holder, repositoryId: number, action: Action | 'any', scope: Scope): boolean {
  if (!transfer) return true;
  if (transfer.repositoryId !== repositoryId || scope === 'everywhere') return false;
  const { target } = transfer;
  if (!target) return action === 'any' || action === 'read';
  if (action !== 'any' && action !== 'upload' && action !== 'overwrite') return false;
  const own = objectOf(
    target.kind === 'asset' ? target : { kind: 'package', group: target.group ?? '', name: target.name ?? '' },
  );
  return scope === 'anywhere' || (scope.kind === own.kind && scope.key === own.key);
}

export function holds(holder: Holder, repositoryId: number, action: Action | 'any', scope: Scope): boolean {
  if (!tokenAllows(holder, repositoryId, action, scope)) return false;
  return holder.admin || grantsFor(holder, repositoryId, action).some((grant) => covers(grant.pathPrefix, scope));
}

/** The keys at and beneath which the holder may list. */
export function listableRoots(holder: Holder, repositoryId: number, kind: Guarded['kind']): string[] | 'all' {
  if (holds(holder, repositoryId, 'list', 'everywhere')) return 'all';
  return grantsFor(holder, repositoryId, 'list').map((grant) => rootOf(grant.pathPrefix ?? '', kind));
}

export function beyondToken(): SluiceError {
  return new SluiceError('permission_missing', 'This transfer token is for another object or another action.');
}

export function requireRight(
  holder: Holder,
  repository: { id: number; name: string },
  action: Action,
  scope: Scope,
): void {
  if (holds(holder, repository.id, action, scope)) return;
  askForCredential(holder);
  if (!tokenAllows(holder, repository.id, action, scope)) throw beyondToken();
  const place = typeof scope === 'string' ? '' : ` for this ${scope.kind}`;
  const message = `${holder.name} lacks the right "${action}"${place} in ${repository.name}. An admin can grant it.`;
  throw new SluiceError('permission_missing', message, { details: { action } });
}

/** For a listing across repositories, which would otherwise be empty for ever with no word. */
export function requireListAnywhere(holder: Holder): void {
  if (holder.admin || holder.grants.some(({ actions }) => actions.includes('list'))) return;
  askForCredential(holder);
  const message = `${holder.name} lacks the right "list" in every repository. An admin can grant it.`;
  throw new SluiceError('permission_missing', message, { details: { action: 'list' } });
}

export function requireAdmin(holder: Holder): void {
  if (!holder.admin || holder.transfer)
    throw new SluiceError('permission_missing', `Only an admin may do this, and ${holder.name} is not one.`);
}

/**
 * The starts and ends of the keys beneath folders, in byte order, so that a binary search places a key. Comparing a row
 * with each of 256 prefixes took 25 µs.
 */
function boundsOf(folders: readonly string[]): string[] {
  const outermost: string[] = [];
  for (const folder of folders.toSorted((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b))))
    if (!folder.startsWith(outermost.at(-1) ?? '\0')) outermost.push(folder);
  // '0' follows '/'.
  return outermost.flatMap((folder) => [folder, `${folder.slice(0, -1)}0`]);
}

/** `holds` as SQL: whether the holder has one of the actions on the artifact `a`. */
export function permitted(sql: Queries, holder: Holder, actions: readonly Action[] = ['list']): PendingQuery<Row[]> {
  if (holder.transfer) return sql`false`;
  if (holder.admin) return sql`true`;
  const grants = holder.grants.filter((grant) => actions.some((action) => grant.actions.includes(action)));
  const whole = grants.filter((grant) => grant.pathPrefix === null).map((grant) => grant.repositoryId);
  if (whole.includes(null)) return sql`true`;

  const kind = sql`case when a.path is null then 'package' else 'asset' end`;
  function isBeneath(scope: PendingQuery<Row[]>, within: readonly HeldGrant[]): PendingQuery<Row[]> {
    const roots = within.flatMap(({ repositoryId, pathPrefix }) =>
      pathPrefix === null
        ? []
        : (['asset', 'package'] as const).map((kind) => `${repositoryId ?? ''}${kind}/${rootOf(pathPrefix, kind)}/`),
    );
    if (roots.length === 0) return sql`false`;
    return sql`width_bucket(${scope} || ${kind} || '/' || a.guard_key || '/', ${boundsOf(roots)}::text[]) % 2 = 1`;
  }
  const inOne = grants.filter((grant) => grant.repositoryId !== null);
  const inEvery = grants.filter((grant) => grant.repositoryId === null);
  return sql`(a.repository_id = any(${whole}::int[])
    or ${isBeneath(sql`a.repository_id::text`, inOne)} or ${isBeneath(sql`''`, inEvery)})`;
}
