import { isDeepStrictEqual } from 'node:util';
import { operations } from '../../shared/api/operations.js';
import { requireAdmin } from '../access/rights.js';
import { patched } from '../database/rows.js';
import { pageOfAll } from '../http/paging.js';
import { changing, type Route, serving } from '../http/route.js';
import { readClasses, storeClass } from './classes.js';
import { readLimits, showLimits, storeLimits } from './limits.js';

export const adminRoutes: Route[] = [
  serving(operations.getLimits, async ({ caller }, { reads }) => {
    requireAdmin(caller);
    return showLimits(await readLimits(reads));
  }),

  changing(operations.updateLimits, async ({ caller, actor, body, expectVersion }, tx) => {
    requireAdmin(caller);
    const current = await readLimits(tx.sql);
    expectVersion(current);
    if (isDeepStrictEqual({ ...current, ...body }, current)) return showLimits(current);
    await storeLimits(tx.sql, body);
    tx.record({ actor, type: 'limits.updated', object: 'limits', data: body });
    return showLimits(await readLimits(tx.sql));
  }),

  serving(operations.listClasses, async ({ caller, query }, { reads }) => {
    requireAdmin(caller);
    return pageOfAll(Object.values(await readClasses(reads)), query);
  }),

  changing(operations.updateClass, async ({ caller, actor, params, body, expectVersion }, tx) => {
    requireAdmin(caller);
    const current = (await readClasses(tx.sql))[params.name];
    expectVersion(current);
    const weight = body.weight ?? current.weight;
    const changed = {
      ...current,
      weight,
      admissionWaitSeconds: patched(body.admissionWaitSeconds, current.admissionWaitSeconds),
    };
    if (isDeepStrictEqual(changed, current)) return current;
    await storeClass(tx.sql, changed);
    tx.record({ actor, type: 'class.updated', object: params.name, data: body });
    return (await readClasses(tx.sql))[params.name];
  }),
];
