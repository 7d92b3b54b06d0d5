import { Name } from '../../shared/api/fields.js';
import { operations } from '../../shared/api/operations.js';
import { decodeCursor, pageFrom } from '../http/paging.js';
import { changing, type Route, serving } from '../http/route.js';
import { revokeStaleTransfers } from '../transfers/lifecycle.js';
import { cancelUploadsOf } from '../uploads/sessions.js';
import {
  deletePrincipal,
  getPrincipal,
  insertPrincipal,
  keepAnAdmin,
  principalsFrom,
  showPrincipal,
  updatePrincipal,
} from './principals.js';
import { requireAdmin } from './rights.js';

export const principalRoutes: Route[] = [
  serving(operations.getCaller, async ({ caller }, { reads }) => showPrincipal(await getPrincipal(reads, caller.name))),

  serving(operations.listPrincipals, async ({ caller, query }, { reads }) => {
    requireAdmin(caller);
    const after = decodeCursor(Name, query.after) ?? '';
    const rows = await principalsFrom(reads, `${after}\x01`, query.limit + 1);
    return pageFrom(rows, query.limit, (row) => row.name, showPrincipal);
  }),

  changing(operations.createPrincipal, async ({ caller, actor, body }, tx) => {
    requireAdmin(caller);
    return showPrincipal(await insertPrincipal(tx, actor, body));
  }),

  serving(operations.getPrincipal, async ({ caller, params }, { reads }) => {
    if (params.name !== caller.name) requireAdmin(caller);
    return showPrincipal(await getPrincipal(reads, params.name));
  }),

  changing(operations.updatePrincipal, async ({ caller, actor, params, body, expectVersion }, tx) => {
    requireAdmin(caller);
    const current = await getPrincipal(tx.sql, params.name);
    expectVersion(current);
    const updated = await updatePrincipal(tx, actor, current, body);
    await keepAnAdmin(tx.sql);
    await revokeStaleTransfers(tx, 'principal_id', [current.id]);
    return showPrincipal(updated);
  }),

  changing(operations.deletePrincipal, async ({ caller, actor, params, expectVersion }, tx) => {
    requireAdmin(caller);
    const current = await getPrincipal(tx.sql, params.name);
    expectVersion(current);
    await cancelUploadsOf(tx, 'principal_id', current.id);
    await deletePrincipal(tx, actor, current);
    await keepAnAdmin(tx.sql);
    await revokeStaleTransfers(tx, 'principal_id', [current.id]);
    return undefined;
  }),
];
