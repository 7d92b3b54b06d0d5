import { Action } from '../../shared/api/access.js';
import { type Guarded, objectOf, rootOf, type Scope } from '../../shared/api/grant-scope.js';
import type { UploadTarget } from '../../shared/api/uploads.js';
import { ANONYMOUS, credentialMissing } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';

export const KINDS = ['asset', 'package'] as const;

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

/** A bit for each action. */
function maskOf(action: Action | 'any'): number {
  return action === 'any' ? ~0 : 1 << Action.options.indexOf(action);
}

/** What the grants for one repository give. A member of many groups has thousands, so none is searched for. */
class Rights {
  #everywhere = 0;
  #anywhere = 0;
  readonly #byRoot = { asset: new Map<string, number>(), package: new Map<string, number>() };
  #longestRoot = 0;

  add({ actions, pathPrefix }: HeldGrant): void {
    const mask = actions.reduce((all, action) => all | maskOf(action), 0);
    this.#anywhere |= mask;
    if (pathPrefix === null) {
      this.#everywhere |= mask;
      return;
    }
    for (const kind of KINDS) {
      const root = rootOf(pathPrefix, kind);
      this.#byRoot[kind].set(root, (this.#byRoot[kind].get(root) ?? 0) | mask);
      this.#longestRoot = Math.max(this.#longestRoot, root.length);
    }
  }

  gives(action: Action | 'any', scope: Scope): boolean {
    let held = scope === 'anywhere' ? this.#anywhere : this.#everywhere;
    if (typeof scope !== 'string') {
      const key = `${scope.key}/`;
      for (let end = key.indexOf('/'); end >= 0 && end <= this.#longestRoot; end = key.indexOf('/', end + 1))
        held |= this.#byRoot[scope.kind].get(key.slice(0, end)) ?? 0;
    }
    return (held & maskOf(action)) !== 0;
  }

  rootsWith(action: Action, kind: Guarded['kind']): string[] {
    const wanted = maskOf(action);
    return [...this.#byRoot[kind]].filter(([, held]) => (held & wanted) !== 0).map(([root]) => root);
  }
}

const byRepository = new WeakMap<readonly HeldGrant[], Map<number | null, Rights>>();

/** From the grants that name the repository, and from those for every one. */
function rightsIn({ grants }: Holder, repositoryId: number): Rights[] {
  const index = byRepository.get(grants) ?? new Map<number | null, Rights>();
  if (!byRepository.has(grants)) {
    for (const grant of grants) {
      const rights = index.get(grant.repositoryId) ?? new Rights();
      index.set(grant.repositoryId, rights);
      rights.add(grant);
    }
    byRepository.set(grants, index);
  }
  return [index.get(repositoryId), index.get(null)].filter((rights) => rights !== undefined);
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
  return holder.admin || rightsIn(holder, repositoryId).some((rights) => rights.gives(action, scope));
}

/** The keys at and beneath which the holder may list. */
export function listableRoots(holder: Holder, repositoryId: number, kind: Guarded['kind']): string[] | 'all' {
  if (holds(holder, repositoryId, 'list', 'everywhere')) return 'all';
  return rightsIn(holder, repositoryId).flatMap((rights) => rights.rootsWith('list', kind));
}

/** Whether the names of all the repository's folders and packages are no secret from the holder. */
export function knowsAllNames(holder: Holder, repositoryId: number): boolean {
  return (['list', 'manage'] as const).some((action) => holds(holder, repositoryId, action, 'everywhere'));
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
