import type { PendingQuery, Row } from 'postgres';
import type { Action } from '../../shared/api/access.js';
import { rootOf } from '../../shared/api/grant-scope.js';
import type { Queries } from '../platform/index.js';
import { type HeldGrant, type Holder, KINDS } from './rights.js';

/** No prefix holds it. */
const SEPARATOR = '\n';

/**
 * The starts and ends of the keys beneath the grants' prefixes, in byte order, so that a binary search places a key.
 * Comparing a row with each of 256 prefixes took 25 µs.
 */
function boundsOf(grants: readonly HeldGrant[]): string {
  const folders = grants.flatMap(({ repositoryId, pathPrefix }) =>
    pathPrefix === null
      ? []
      : KINDS.map((kind) => Buffer.from(`${repositoryId ?? ''}${kind}/${rootOf(pathPrefix, kind)}/`)),
  );
  const outermost: string[] = [];
  for (const folder of folders.sort((a, b) => a.compare(b)).map(String))
    if (!folder.startsWith(outermost.at(-1) ?? '\0')) outermost.push(folder);
  // '0' follows '/'.
  return outermost.flatMap((folder) => [folder, `${folder.slice(0, -1)}0`]).join(SEPARATOR);
}

/** Where some actions are held: in whole repositories, beneath prefixes of one, and beneath prefixes of every one. */
interface Reach {
  whole: (number | null)[];
  inOne: string;
  inEvery: string;
}

const reaches = new WeakMap<readonly HeldGrant[], Map<string, Reach>>();

function reachOf(all: readonly HeldGrant[], actions: readonly Action[]): Reach {
  const byActions = reaches.get(all) ?? new Map<string, Reach>();
  const known = byActions.get(actions.join());
  if (known) return known;
  const grants = all.filter((grant) => actions.some((action) => grant.actions.includes(action)));
  const reach = {
    whole: [...new Set(grants.filter((grant) => grant.pathPrefix === null).map((grant) => grant.repositoryId))],
    inOne: boundsOf(grants.filter((grant) => grant.repositoryId !== null)),
    inEvery: boundsOf(grants.filter((grant) => grant.repositoryId === null)),
  };
  reaches.set(all, byActions.set(actions.join(), reach));
  return reach;
}

/** `holds` as SQL: whether the holder has one of the actions on the artifact `a`. */
export function permitted(sql: Queries, holder: Holder, actions: readonly Action[] = ['list']): PendingQuery<Row[]> {
  if (holder.transfer) return sql`false`;
  if (holder.admin) return sql`true`;
  const { whole, inOne, inEvery } = reachOf(holder.grants, actions);
  if (whole.includes(null)) return sql`true`;

  function isBeneath(scope: PendingQuery<Row[]>, bounds: string): PendingQuery<Row[]> {
    if (bounds === '') return sql`false`;
    const key = sql`${scope} || case when a.path is null then 'package/' else 'asset/' end || a.guard_key || '/'`;
    return sql`width_bucket(${key}, (select string_to_array(${bounds}, ${SEPARATOR}))) % 2 = 1`;
  }
  return sql`(a.repository_id = any(${whole}::int[])
    or ${isBeneath(sql`a.repository_id::text`, inOne)} or ${isBeneath(sql`''`, inEvery)})`;
}
