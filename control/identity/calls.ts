import { isDeepStrictEqual } from 'node:util';
import type { z } from 'zod';
import type { Operation, ResponseOf } from '../../shared/api/operation.js';
import type { Conditions } from '../../shared/etags.js';
import type { Actor, Database, Queries, Transaction } from '../platform/index.js';
import type { Caller } from './callers.js';

/** An authenticated request for an operation, whose every part has passed its schema. It knows nothing of HTTP. */
export interface Call<O extends Operation> {
  caller: Caller;
  actor: Actor;
  params: z.output<O['params']>;
  query: z.output<O['query']>;
  body: z.output<O['body']>;
  conditions: Conditions;
  /** Where the client reaches Sluice. */
  origin: string;
  signal: AbortSignal;
  /** For a call that has waited: gives the caller as it is now, or throws if its credential has been revoked. */
  authenticateAgain: (sql?: Queries) => Promise<Caller>;
  /** Has an operation that creates answer 200, because what it would create is there. */
  existed: () => void;
  /** Refuses the edit when `If-Match` names another version. */
  expectVersion: (current: { version: number }) => void;
  /** `Database.change` in the caller's turn. If the caller's rights have changed, the handler starts again instead. */
  change: Changer;
}

/** Runs one transaction for whoever has asked for the work. */
export type Changer = <Result>(work: (tx: Transaction) => Promise<Result>) => Promise<Result>;

/** Gives what `write` gave, or on a repeat with the same `Idempotency-Key` its saved JSON. */
export type Commit<Saved = unknown> = (write: (tx: Transaction) => Promise<Saved>) => Promise<unknown>;

type Repeatable = Operation & { repeat: 'runs-again' };

/** What a handler needs of the way by which its request came. */
export interface Transport {
  readonly database: Database;
  readCall: <O extends Operation>(operation: O) => Promise<Call<O>>;
  readSignInCall: <O extends Operation>(operation: O) => Promise<SignInCall<O>>;
  /** Runs the one transaction of an operation, held to the request's `If-Match` and `Idempotency-Key`. */
  commit: <O extends Operation>(
    operation: O,
    call: Call<O>,
    work: (tx: Transaction) => Promise<unknown>,
  ) => Promise<unknown>;
}

export interface SignInCall<O extends Operation> {
  body: z.output<O['body']>;
  client: Pick<Actor, 'address' | 'requestId'>;
  origin: string;
}

/** Carries out one operation of the API. It gives the result, or a sequence of them. */
export type Handler = { operation: Operation } & (
  | { run: (transport: Transport) => Promise<unknown> }
  | { watch: (transport: Transport) => Promise<AsyncGenerator<unknown, void>> }
);

class RightsChanged extends Error {
  constructor(readonly caller: Caller) {
    super("The caller's rights have changed");
  }
}

/** Refuses a transaction whose caller is no longer the one that its handler saw. */
export async function requireSameRights(
  call: Pick<Call<Operation>, 'caller' | 'authenticateAgain'>,
  sql: Queries,
): Promise<void> {
  const now = await call.authenticateAgain(sql);
  const { admin, groupIds, grants } = call.caller;
  if (now.admin !== admin || now.groupIds !== groupIds || !isDeepStrictEqual(now.grants, grants))
    throw new RightsChanged(now);
  call.caller = now;
}

function restarting<O extends Operation>(
  operation: O,
  attempt: (call: Call<O>, transport: Transport) => Promise<unknown>,
): Handler {
  return {
    operation,
    async run(transport) {
      const call = await transport.readCall(operation);
      for (;;) {
        try {
          return await attempt(call, transport);
        } catch (error) {
          if (!(error instanceof RightsChanged)) throw error;
          call.caller = error.caller;
        }
      }
    },
  };
}

/** An operation that waits, or that takes several transactions. Each of its steps takes a turn of its own. */
export function handler<O extends Repeatable>(
  operation: O,
  run: (call: Call<O>, database: Database) => Promise<ResponseOf<O>>,
): Handler {
  return restarting(operation, (call, { database }) => run(call, database));
}

export function readHandler<O extends Repeatable>(
  operation: O,
  read: (call: Call<O>, sql: Queries) => Promise<ResponseOf<O>>,
): Handler {
  return handler(operation, (call, database) => database.read(call.caller.id, (sql) => read(call, sql)));
}

export function searchHandler<O extends Repeatable>(
  operation: O,
  search: (call: Call<O>, sql: Queries) => Promise<ResponseOf<O>>,
): Handler {
  return handler(operation, (call, database) => database.search(call.caller.id, (sql) => search(call, sql)));
}

/** An operation that is one transaction. `prepare` runs before the lock, and gives what remains to be done under it. */
export function preparedWriteHandler<O extends Operation>(
  operation: O,
  prepare: (call: Call<O>, database: Database) => Promise<(tx: Transaction) => Promise<ResponseOf<O>>>,
): Handler {
  return restarting(operation, async (call, { database, commit }) =>
    commit(operation, call, await prepare(call, database)),
  );
}

/** An operation that is one transaction, with work before and after it. Only one call of `commit` may succeed. */
export function wrappedWriteHandler<O extends Operation, Saved = ResponseOf<O>>(
  operation: O,
  run: (call: Call<O>, database: Database, commit: Commit<Saved>) => Promise<unknown>,
): Handler {
  return restarting(operation, (call, { database, commit }) =>
    run(call, database, (write) => commit(operation, call, write)),
  );
}

/** An operation that is one transaction, and has nothing to prepare. */
export function writeHandler<O extends Operation>(
  operation: O,
  write: (call: Call<O>, tx: Transaction, database: Database) => Promise<ResponseOf<O>>,
): Handler {
  return restarting(operation, (call, { database, commit }) =>
    commit(operation, call, (tx) => write(call, tx, database)),
  );
}

export function eventsHandler<O extends Operation>(
  operation: O,
  watch: (call: Call<O>, database: Database) => AsyncGenerator<ResponseOf<O>, void>,
): Handler {
  return { operation, watch: async ({ readCall, database }) => watch(await readCall(operation), database) };
}

/** An operation that is the way to get a credential. */
export function signInHandler<O extends Operation & { signsIn: true }>(
  operation: O,
  run: (call: SignInCall<O>, database: Database) => Promise<ResponseOf<O>>,
): Handler {
  return {
    operation,
    run: async ({ readSignInCall, database }) => run(await readSignInCall(operation), database),
  };
}
