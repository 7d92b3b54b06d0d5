import { isName, PathPrefix } from './fields.js';
import { rootOf } from './grant-scope.js';
import { identityProblem, packageKey } from '../packages/identity.js';

/** What a site fetches ahead. `key` is a package's key, or a root beneath which all match, which may be empty. */
export type PrefetchRule =
  | { kind: 'package'; repository: string; key: string; isRoot: boolean; stage: string }
  | { kind: 'asset'; repository: string; key: string };

export const PREFETCH_RULE_FORMS = 'REPO:*@STAGE, REPO:GROUP/*@STAGE, REPO:[GROUP/]NAME@STAGE or REPO/[FOLDER/]';

function packageRule(repository: string, text: string): PrefetchRule | undefined {
  const [, group = '', name, stage = ''] = /^(?:(.+)\/)?([^/@]+)@(.*)$/.exec(text) ?? [];
  if (name === undefined || !isName(stage) || identityProblem('group', group) !== undefined) return undefined;
  if (name === '*') return { kind: 'package', repository, key: group.toLowerCase(), isRoot: true, stage };
  if (identityProblem('name', name) !== undefined) return undefined;
  return { kind: 'package', repository, key: packageKey({ group, name }), isRoot: false, stage };
}

/** Gives nothing for text in none of the forms. A `*` in a path is refused, since it would be taken for a pattern. */
export function parsePrefetchRule(text: string): PrefetchRule | undefined {
  const [, repository = '', mark, rest = ''] = /^([^:/]*)([:/])(.*)$/.exec(text) ?? [];
  if (!isName(repository)) return undefined;
  if (mark === ':') return packageRule(repository, rest);
  const prefix = rest === '' ? '' : PathPrefix.safeParse(rest).data;
  return prefix === undefined || prefix.includes('*')
    ? undefined
    : { kind: 'asset', repository, key: rootOf(prefix, 'asset') };
}
