import { z } from 'zod';
import { operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import { decodeCursor, pageFrom } from '../http/paging.js';
import { changing, type Route, serving } from '../http/route.js';
import { insertKey, type KeyRow, keysAfter, revokeKey, rotateKey, showKey } from './keys.js';
import { getPrincipal, keepAnAdmin } from './principals.js';
import { requireAdmin } from './rights.js';
import { newKeySecret } from './secrets.js';

export const keyRoutes: Route[] = [
  serving(operations.listKeys, async ({ caller, params, query }, { reads }) => {
    if (params.name !== caller.name) requireAdmin(caller);
    const { id, name } = await getPrincipal(reads, params.name);
    const rows = await keysAfter(reads, id, decodeCursor(z.int(), query.after) ?? 0, query.limit + 1);
    return pageFrom(
      rows,
      query.limit,
      (row) => row.position,
      (row) => showKey(name, row),
    );
  }),

  changing(operations.createKey, async ({ caller, actor, params, body }, tx) => {
    // A key that made keys could outlast its own expiry and revocation.
    if (caller.keyKind !== 'password' || params.name !== caller.name) requireAdmin(caller);
    const secret = newKeySecret();
    return { ...(await insertKey(tx, actor, await getPrincipal(tx.sql, params.name), secret, body)), secret };
  }),

  changing(operations.importKey, async ({ caller, actor, params, body, existed }, tx) => {
    requireAdmin(caller);
    const [principal, hash] = [await getPrincipal(tx.sql, params.name), Buffer.from(body.secretHash, 'hex')];
    const [known] = await tx.sql<
      (KeyRow & { principalId: number })[]
    >`select * from api_keys where secret_hash = ${hash}`;
    if (!known) return insertKey(tx, actor, principal, { hash }, body);
    if (known.principalId !== principal.id) throw new SluiceError('name_taken', 'Another principal has this key.');
    existed();
    return showKey(principal.name, known);
  }),

  changing(operations.rotateKey, async ({ caller, actor, params, body }, tx) => {
    const secret = newKeySecret();
    return { ...(await rotateKey(tx, actor, caller, params.id, body.overlapSeconds, secret)), secret };
  }),

  changing(operations.deleteKey, async ({ caller, actor, params }, tx) => {
    await revokeKey(tx, actor, caller, params.id);
    if (caller.admin) await keepAnAdmin(tx.sql);
    return undefined;
  }),
];
