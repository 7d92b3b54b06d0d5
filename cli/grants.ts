import { SluiceHttpError } from '../sdk/errors.js';
import { Action, type Grant } from '../shared/api/access.js';
import { formatGrant } from '../shared/api/grant-scope.js';
import { CliError, usageError } from './exit.js';

const MAX_EDIT_ATTEMPTS = 20;

export const GRANT_HELP = `
A grant is REPO[/PREFIX]:ACTION,ACTION. REPO may be * for every repository, and PREFIX limits the grant to an asset
path, a package group or a group/name. The actions, or "all" of them:
  ${Action.options.join(', ')}`;

function parseAction(word: string): Action[] {
  if (word === 'all') return Action.options;
  const action = Action.safeParse(word).data;
  if (action) return [action];
  throw usageError(`"${word}" is not an action. Choose from ${Action.options.join(', ')}, or all.`);
}

export function parseGrant(text: string): Grant {
  const [, repository, prefix, words] = /^([^/:]+)(?:\/(.*))?:([^:]+)$/s.exec(text) ?? [];
  if (repository === undefined || words === undefined) {
    throw usageError(`"${text}" is not a grant. Write REPO[/PREFIX]:ACTIONS, such as releases:list,read.`);
  }
  const actions = [...new Set(words.split(',').flatMap((word) => parseAction(word.trim().toLowerCase())))];
  return { repository, actions, ...(prefix && { pathPrefix: prefix.normalize('NFC') }) };
}

function sameScope(a: Grant, b: Grant): boolean {
  return a.repository === b.repository && a.pathPrefix?.replace(/\/$/, '') === b.pathPrefix?.replace(/\/$/, '');
}

/** Takes rights away from a principal or a group, or says what it holds instead. */
export function revoking(name: string): (held: Grant[], removed: Grant) => Grant[] {
  return (held, removed) => {
    const rest = withoutGrant(held, removed);
    if (rest) return rest;
    throw new CliError(
      'not_found',
      `${name} has no grant ${formatGrant(removed)}. Its grants: ${held.map(formatGrant).join(' ') || 'none'}`,
    );
  };
}

/** For an option that may be given several times. */
export function repeatedGrant(text: string, earlier: Grant[] = []): Grant[] {
  return withGrant(earlier, parseGrant(text));
}

export function withGrant(held: Grant[], added: Grant): Grant[] {
  const existing = held.find((grant) => sameScope(grant, added));
  if (!existing) return [...held, added];
  const merged = { ...existing, actions: [...new Set([...existing.actions, ...added.actions])] };
  return held.map((grant) => (grant === existing ? merged : grant));
}

/** Gives undefined when no grant of exactly that scope holds any of the actions. */
export function withoutGrant(held: Grant[], removed: Grant): Grant[] | undefined {
  const goes = (grant: Grant, action: Action): boolean => sameScope(grant, removed) && removed.actions.includes(action);
  if (!held.some((grant) => grant.actions.some((action) => goes(grant, action)))) return undefined;
  return held
    .map((grant) => ({ ...grant, actions: grant.actions.filter((action) => !goes(grant, action)) }))
    .filter((grant) => grant.actions.length > 0);
}

/**
 * The API replaces grants whole, so `edit` reads them and writes them back with `ifMatch`. This runs it again when
 * someone else's change came between the two.
 */
export async function retryingConflicts<Value>(edit: () => Promise<Value>): Promise<Value> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await edit();
    } catch (error) {
      const isStale = error instanceof SluiceHttpError && error.reason === 'precondition_failed';
      if (!isStale || attempt === MAX_EDIT_ATTEMPTS) throw error;
    }
  }
}
