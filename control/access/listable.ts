import type { PendingQuery, Row } from 'postgres';
import type { Action } from '../../shared/api/access.js';
import type { Queries } from '../database/database.js';
import { type Holder, rootOf } from './rights.js';

/** `holds` as SQL: whether the holder has one of the actions on the artifact `a`. */
export function permitted(sql: Queries, holder: Holder, actions: readonly Action[] = ['list']): PendingQuery<Row[]> {
  if (holder.transfer) return sql`false`;
  if (holder.admin) return sql`true`;
  const grants = holder.grants.filter((grant) => actions.some((action) => grant.actions.includes(action)));
  return grants.reduce(
    (earlier, { repositoryId, pathPrefix }) => {
      const repository = repositoryId === null ? sql`true` : sql`a.repository_id = ${repositoryId}`;
      if (pathPrefix === null) return sql`(${earlier} or ${repository})`;
      const root = sql`case when a.path is null then ${rootOf(pathPrefix, 'package')}::text else ${rootOf(pathPrefix, 'asset')}::text end`;
      return sql`(${earlier} or ${repository} and starts_with(a.guard_key || '/', ${root} || '/'))`;
    },
    sql`false`,
  );
}
