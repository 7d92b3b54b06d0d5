import { randomBytes, scrypt, timingSafeEqual } from 'node:crypto';
import { isName } from '../../../shared/api/fields.js';
import { operations } from '../../../shared/api/operations.js';
import type { SignIn } from '../../../shared/api/sign-in.js';
import { SluiceError } from '../../../shared/errors.js';
import { MiB, SIGN_IN_SECONDS } from '../../../shared/limits.js';
import { FairQueue } from '../../../shared/node/fair-queue.js';
import type { Queries, Transaction } from '../../platform/index.js';
import { type Handler, handler, signInHandler, writeHandler } from '../calls.js';
import { getPrincipal, keepAnAdmin } from '../principals.js';
import { requireAdmin } from '../rights.js';
import { endSignIns, openSignIn } from './sign-ins.js';

/** One of OWASP's equivalent settings for scrypt, the one that takes 32 MiB. */
const COST = { N: 2 ** 15, r: 8, p: 3 };
const HASH_BYTES = 32;
const MAX_WAITING = 32;
const MAX_WAIT_MS = 30_000;

/** For whose password a hash is wanted, and from where. */
interface Attempt {
  name: string;
  address: string | null;
}

/** One at a time, so that guessing takes neither control's memory nor all of its threads. Addresses take turns. */
const byAddress = new FairQueue<Attempt['address']>({
  concurrency: 1,
  maxWaitingPerKey: MAX_WAITING,
  maxWaitMs: MAX_WAIT_MS,
});
/** A name has one place among its address's attempts, since many users may share an address. */
const byName = new FairQueue<string>({
  concurrency: Infinity,
  perKey: 1,
  maxWaitingPerKey: MAX_WAITING,
  maxWaitMs: MAX_WAIT_MS,
});

function derive({ name, address }: Attempt, password: string, salt: Buffer, cost: typeof COST): Promise<Buffer> {
  const hash = (): Promise<Buffer> =>
    new Promise<Buffer>((resolve, reject) => {
      // Keyboards and systems compose the same letters differently.
      scrypt(password.normalize('NFKC'), salt, HASH_BYTES, { ...cost, maxmem: 256 * MiB }, (error, hash) =>
        error ? reject(error) : resolve(hash),
      );
    });
  return byName.run(`${address ?? ''} ${name}`, () => byAddress.run(address, hash));
}

async function hashPassword(attempt: Attempt, password: string): Promise<string> {
  const salt = randomBytes(16);
  return [
    'scrypt',
    COST.N,
    COST.r,
    COST.p,
    salt.toString('base64'),
    (await derive(attempt, password, salt, COST)).toString('base64'),
  ].join('$');
}

/** With no stored hash it takes just as long, so that the time tells nobody which users exist. */
async function isPassword(attempt: Attempt, password: string, stored: string | null | undefined): Promise<boolean> {
  const [, N, r, p, salt = '', hash] = stored?.split('$') ?? [];
  const derived = await derive(
    attempt,
    password,
    Buffer.from(salt, 'base64'),
    hash === undefined ? COST : { N: Number(N), r: Number(r), p: Number(p) },
  );
  return hash !== undefined && timingSafeEqual(derived, Buffer.from(hash, 'base64'));
}

interface User {
  id: number;
  name: string;
  passwordHash: string | null;
}

async function findUser(sql: Queries, name: string): Promise<User | undefined> {
  if (!isName(name)) return undefined;
  return (await sql<User[]>`select id, name, password_hash from principals where name = ${name} and not disabled`)[0];
}

async function storePasswordHash(sql: Queries, id: number, hash: string | null): Promise<void> {
  await sql`update principals set password_hash = ${hash} where id = ${id}`;
}

/** Hashing takes a quarter of a second, so it happens outside the transaction, which then checks that nothing changed. */
export const passwordHandlers: Handler[] = [
  signInHandler(operations.logIn, async ({ body, client }, database) => {
    const refusal = new SluiceError('credential_invalid', 'The name or the password is wrong.');
    const name = body.name.trim().toLowerCase();
    const user = await findUser(database.reads, name);
    if (!(await isPassword({ name, address: client.address }, body.password, user?.passwordHash)) || !user)
      throw refusal;
    const signIn = async (tx: Transaction): Promise<SignIn> => {
      const current = await findUser(tx.sql, user.name);
      if (current?.id !== user.id || current.passwordHash !== user.passwordHash) throw refusal;
      return openSignIn(tx, client, user, { seconds: SIGN_IN_SECONDS });
    };
    return database.change('logIn', signIn, { turn: `sign-in ${user.name}` });
  }),

  writeHandler(operations.logOut, async ({ caller, actor }, tx) => {
    if (caller.keyKind === 'key')
      throw new SluiceError('invalid_request', 'This is an API key, not a sign-in. To end it, revoke it.');
    await endSignIns(tx, { keyId: caller.keyId });
    tx.record({ actor, type: 'principal.signed-out', object: caller.name, data: {} });
    return undefined;
  }),

  handler(
    operations.setPassword,
    async ({ caller, actor, params, body: { password, currentPassword = '' }, expectVersion, change }, database) => {
      if (params.name !== caller.name) requireAdmin(caller);
      const { id, name, kind, passwordHash } = await getPrincipal(database.reads, params.name);
      if (kind !== 'user')
        throw new SluiceError('invalid_request', `${name} is a service account. Only a user has a password.`);
      const attempt = { name: caller.name, address: actor.address };
      if (!caller.admin && !(await isPassword(attempt, currentPassword, passwordHash))) {
        throw new SluiceError(
          'credential_invalid',
          'currentPassword is missing or wrong. An admin can set a password without it.',
        );
      }
      const isSame = password !== null && (await isPassword(attempt, password, passwordHash));
      const hash = password === null ? null : isSame ? passwordHash : await hashPassword(attempt, password);

      await change(async (tx) => {
        const current = await getPrincipal(tx.sql, name);
        if (current.id !== id || (!caller.admin && current.passwordHash !== passwordHash))
          throw new SluiceError('credential_invalid', 'The password was changed meanwhile.');
        expectVersion(current);
        await storePasswordHash(tx.sql, id, hash);
        const hadSignIns = await endSignIns(tx, { principalId: id, exceptKeyId: caller.keyId });
        if (hash === current.passwordHash && !hadSignIns) return;
        if (hash === null) await keepAnAdmin(tx.sql);
        tx.record({ actor, type: hash === null ? 'password.removed' : 'password.set', object: name, data: {} });
      });
      return undefined;
    },
  ),
];
