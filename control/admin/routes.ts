import { isDeepStrictEqual } from 'node:util';
import { operations } from '../../shared/api/operations.js';
import { requireAdmin } from '../access/rights.js';
import { changing, type Route, serving } from '../http/route.js';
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
];
