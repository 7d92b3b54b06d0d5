import { z } from 'zod';
import { Name } from '../../shared/api/fields.js';
import { operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import { checkCredentials } from '../../shared/internal/credentials.js';
import {
  answer,
  decodeCursor,
  type GatewayHandler,
  gatewayHandler,
  pageFrom,
  pageOfAll,
  pageWithinBytes,
} from '../platform/index.js';
import { authenticateAll, newKeySecret } from './callers.js';
import { type Handler, preparedWriteHandler, readHandler, writeHandler } from './calls.js';
import { showHeldGrants } from './grants.js';
import { groupNamesOf } from './groups.js';
import { findKeyByHash, insertKey, keysAfter, revokeKey, rotateKey, showKey } from './keys.js';
import {
  getPrincipal,
  insertPrincipal,
  keepAnAdmin,
  mayHaveLostRights,
  PRINCIPALS_AT_ONCE,
  principalsFrom,
  showPrincipal,
  updatePrincipal,
} from './principals.js';
import { requireAdmin } from './rights.js';
import { deleteSigningKey, listSigningKeys, newKeyPair, rotateSigningKey } from './signing-keys.js';

export const principalHandlers: Handler[] = [
  readHandler(operations.getCaller, async ({ caller }, sql) => ({
    ...showPrincipal(await getPrincipal(sql, caller.name)),
    groups: await groupNamesOf(sql, caller),
    effectiveGrants: await showHeldGrants(sql, caller.grants),
  })),

  readHandler(operations.listPrincipals, async ({ caller, query }, sql) => {
    requireAdmin(caller);
    const after = decodeCursor(Name, query.after) ?? '';
    const rows = principalsFrom(sql, `${after}\x01`, query.limit + 1);
    return pageWithinBytes(rows, query.limit, (row) => row.name, showPrincipal, PRINCIPALS_AT_ONCE);
  }),

  writeHandler(operations.createPrincipal, async ({ caller, actor, body }, tx) => {
    requireAdmin(caller);
    return showPrincipal(await insertPrincipal(tx, actor, body));
  }),

  readHandler(operations.getPrincipal, async ({ caller, params }, sql) => {
    if (params.name !== caller.name) requireAdmin(caller);
    return showPrincipal(await getPrincipal(sql, params.name));
  }),

  writeHandler(operations.updatePrincipal, async ({ caller, actor, params, body, expectVersion }, tx) => {
    requireAdmin(caller);
    const current = await getPrincipal(tx.sql, params.name);
    expectVersion(current);
    const updated = await updatePrincipal(tx, actor, current, body);
    await keepAnAdmin(tx.sql);
    if (mayHaveLostRights(current, updated)) tx.restrict(current.id);
    return showPrincipal(updated);
  }),
];

export const keyHandlers: Handler[] = [
  readHandler(operations.listKeys, async ({ caller, params, query }, sql) => {
    if (params.name !== caller.name) requireAdmin(caller);
    const { id, name } = await getPrincipal(sql, params.name);
    const rows = await keysAfter(sql, id, decodeCursor(z.int(), query.after) ?? 0, query.limit + 1);
    return pageFrom(
      rows,
      query.limit,
      (row) => row.position,
      (row) => showKey(name, row),
    );
  }),

  writeHandler(operations.createKey, async ({ caller, actor, params, body }, tx) => {
    // A key that made keys could outlast its own expiry and revocation.
    if (caller.keyKind !== 'password' || params.name !== caller.name) requireAdmin(caller);
    const secret = newKeySecret();
    return { ...(await insertKey(tx, actor, await getPrincipal(tx.sql, params.name), secret, body)), secret };
  }),

  writeHandler(operations.importKey, async ({ caller, actor, params, body, existed }, tx) => {
    requireAdmin(caller);
    const [principal, hash] = [await getPrincipal(tx.sql, params.name), Buffer.from(body.secretHash, 'hex')];
    const known = await findKeyByHash(tx.sql, hash);
    if (!known) return insertKey(tx, actor, principal, { hash }, body);
    if (known.principalId !== principal.id) throw new SluiceError('name_taken', 'Another principal has this key.');
    existed();
    return showKey(principal.name, known);
  }),

  writeHandler(operations.rotateKey, async ({ caller, actor, params, body }, tx) => {
    const secret = newKeySecret();
    return { ...(await rotateKey(tx, actor, caller, params.id, body.overlapSeconds, secret)), secret };
  }),

  writeHandler(operations.deleteKey, async ({ caller, actor, params }, tx) => {
    await revokeKey(tx, actor, caller, params.id);
    if (caller.admin) await keepAnAdmin(tx.sql);
    return undefined;
  }),
];

export const signingKeyHandlers: Handler[] = [
  readHandler(operations.listSigningKeys, async ({ caller, query }, sql) => {
    requireAdmin(caller);
    return pageOfAll(await listSigningKeys(sql), query);
  }),

  preparedWriteHandler(operations.rotateSigningKey, async ({ caller, actor }) => {
    requireAdmin(caller);
    const pair = await newKeyPair();
    return (tx) => rotateSigningKey(tx, actor, pair);
  }),

  writeHandler(operations.deleteSigningKey, async ({ caller, actor, params }, tx) => {
    requireAdmin(caller);
    await deleteSigningKey(tx, actor, params.id);
    return undefined;
  }),
];

export const checkHandler: GatewayHandler = gatewayHandler(checkCredentials, async (credentials, { reads }) => {
  const callerOf = await authenticateAll(reads, credentials);
  const check = (credential: string): Promise<true> => {
    callerOf(credential);
    return Promise.resolve(true);
  };
  return Promise.all(credentials.map((credential) => answer(() => check(credential))));
});
