import { operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import { requireAdmin } from '../access/rights.js';
import { pageOfAll } from '../http/paging.js';
import { changing, type Route, serving } from '../http/route.js';
import { changeTrust, listSigningKeys, rotateSigningKey } from './signing.js';

export const signingKeyRoutes: Route[] = [
  serving(operations.listSigningKeys, async ({ caller, query }, { reads }) => {
    requireAdmin(caller);
    return pageOfAll(await listSigningKeys(reads), query);
  }),

  changing(operations.rotateSigningKey, ({ caller, actor }, tx) => {
    requireAdmin(caller);
    return rotateSigningKey(tx, actor);
  }),

  changing(operations.deleteSigningKey, async ({ caller, actor, params }, tx) => {
    requireAdmin(caller);
    const { count } = await tx.sql`delete from signing_keys where id = ${params.id} and retired_at is not null`;
    if (count === 0)
      throw new SluiceError(
        'key_not_found',
        'No retired signing key has this id. Rotate before you delete the current one.',
      );
    await changeTrust(tx.sql);
    tx.record({ actor, type: 'signing-key.deleted', object: params.id, data: {} });
    return undefined;
  }),
];
