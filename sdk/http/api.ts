import type { z } from 'zod';
import { isLongCall } from '../../shared/api/long-calls.js';
import type { Operation, ResponseOf } from '../../shared/api/operation.js';
import { operations, type Operations } from '../../shared/api/operations.js';
import { COMPLETE_WAIT_MS, MAX_PAGE_SIZE } from '../../shared/limits.js';
import { SluiceHttpError } from '../errors.js';
import type { RetryOptions } from '../options.js';
import { blobSource } from '../source.js';
import type { Connection } from './connection.js';
import { readAnswer, requireNoContent } from './replies.js';
import { pathOf, type UrlValues } from './urls.js';

/** Below the 30 s after which proxies commonly give up on a silent answer. */
export const POLL_SECONDS = 20;
export const POLL_PAUSE_MS = 250;

export interface CallOptions extends RetryOptions {
  /** A repeat with the same key gets the first answer, in place of doing the work twice. */
  idempotencyKey?: string | undefined;
  /** The `version` that the object must still have, or an ETag as it was served. */
  ifMatch?: number | string | undefined;
  /** For `createUpload`: publish only while nothing has the name. */
  ifAbsent?: boolean | undefined;
  /**
   * Retry and wait as a transfer does, in place of making one call. It has no effect on an edit with `ifMatch`, or on a
   * write that needs an `idempotencyKey` and has none.
   */
  retry?: boolean | undefined;
}

/** zod types an object with no fields as one that forbids all, which would spoil an intersection. */
type Fields<Schema extends z.ZodObject> = keyof Schema['shape'] extends never ? unknown : z.input<Schema>;
type Body<Given> = [Given] extends [undefined] ? unknown : object extends Given ? { body?: Given } : { body: Given };

/** Path and query parameters by name. The body stands apart, since its fields may share their names. */
export type InputOf<O extends Operation> = object & Fields<O['params']> & Fields<O['query']> & Body<z.input<O['body']>>;

type Method<O extends Operation, Result> =
  object extends InputOf<O>
    ? (input?: InputOf<O>, options?: CallOptions) => Result
    : (input: InputOf<O>, options?: CallOptions) => Result;

export type Api = { readonly [Id in keyof Operations]: Method<Operations[Id], Promise<ResponseOf<Operations[Id]>>> };

type ItemOf<O extends Operation> = ResponseOf<O> extends { items: (infer Item)[] } ? Item : never;

export type Listings = {
  readonly [Id in keyof Operations as [ItemOf<Operations[Id]>] extends [never] ? never : Id]: Method<
    Operations[Id],
    AsyncGenerator<ItemOf<Operations[Id]>, void>
  >;
};

function holdMs(operation: Operation, { waitSeconds }: UrlValues): number {
  return isLongCall(operation.method, operation.path) ? COMPLETE_WAIT_MS : (Number(waitSeconds) || 0) * 1000;
}

/** Makes one call of a JSON operation. */
export async function callOnce<O extends Operation>(
  connection: Connection,
  operation: O,
  { body, ...parameters }: UrlValues,
  { signal, idempotencyKey, ifMatch, ifAbsent }: CallOptions,
): Promise<ResponseOf<O>> {
  const hasBody = body !== undefined || !operation.body.safeParse(undefined).success;
  const reply = await connection.send({
    method: operation.method,
    path: pathOf(operation.path, parameters),
    headers: {
      accept: 'application/json',
      'content-type': hasBody ? 'application/json' : undefined,
      'idempotency-key': idempotencyKey,
      'if-match': typeof ifMatch === 'number' ? `"${ifMatch}"` : ifMatch,
      'if-none-match': ifAbsent ? '*' : undefined,
    },
    body: hasBody ? blobSource(new Blob([JSON.stringify(body ?? {})])) : undefined,
    signal,
    holdMs: holdMs(operation, parameters),
    withoutCredential: operation.signsIn,
  });
  if (operation.status === 204) requireNoContent(reply);
  return readAnswer<O['response']>(reply, operation.response);
}

/** A page that came over plain HTTP has no `randomUUID`. */
function randomKey(): string {
  return crypto.getRandomValues(new BigUint64Array(2)).join('-');
}

async function call(
  connection: Connection,
  operation: Operation,
  input: UrlValues,
  options: CallOptions,
): Promise<unknown> {
  const needsKey = operation.repeat === 'saved-result';
  const idempotencyKey = options.idempotencyKey ?? (needsKey && connection.waitsOutOutages ? randomKey() : undefined);
  const once = (): Promise<unknown> => callOnce(connection, operation, input, { ...options, idempotencyKey });
  const repeatable = needsKey ? idempotencyKey !== undefined : options.ifMatch === undefined;
  if (!repeatable) return once();
  const budget = connection.budget(options);
  if (options.retry) return budget.run(once);
  let tries = 0;
  try {
    return await budget.runThroughOutage(() => {
      tries++;
      return once();
    });
  } catch (error) {
    // Without a key, the server cannot tell a repeat from a new call.
    if (tries > 1 && operation.method !== 'GET' && !needsKey && error instanceof SluiceHttpError && error.status < 500)
      error.message += ' An earlier try fell into an outage, and may have made this change already.';
    throw error;
  }
}

function isPage(answer: unknown): answer is { items: unknown[]; next: unknown; more?: unknown } {
  return answer instanceof Object && 'next' in answer && 'items' in answer && Array.isArray(answer.items);
}

async function* items(
  connection: Connection,
  operation: Operation,
  input: UrlValues,
  options: CallOptions,
): AsyncGenerator {
  for (let { after } = input; ;) {
    const page = await call(connection, operation, { ...input, limit: input.limit ?? MAX_PAGE_SIZE, after }, options);
    if (!isPage(page)) throw new TypeError(`${operation.path} is not a listing.`);
    yield* page.items;
    // The event feed has a cursor also at its end.
    if (page.next === null || page.more === false) return;
    after = page.next;
  }
}

function bindAll(connection: Connection, table: [string, Operation][], run: typeof call | typeof items): UrlValues {
  const bind = (operation: Operation) => (input?: UrlValues, options?: CallOptions) =>
    run(connection, operation, input ?? {}, options ?? {});
  return Object.fromEntries(table.map(([id, operation]) => [id, bind(operation)]));
}

// TypeScript cannot follow a type through Object.fromEntries, so the overloads state what the table yields.
export function createApi(connection: Connection): Api;
export function createApi(connection: Connection): UrlValues {
  return bindAll(connection, Object.entries(operations), call);
}

export function createListings(connection: Connection): Listings;
export function createListings(connection: Connection): UrlValues {
  const listings = Object.entries(operations).filter(([, { query }]) => 'after' in query.shape);
  return bindAll(connection, listings, items);
}
