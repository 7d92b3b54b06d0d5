import { z } from 'zod';
import { SluiceError } from '../../shared/errors.js';
import type { Answer, InternalCall } from '../../shared/internal/call.js';
import type { Database } from './database.js';

/** For a call that waits: gives a signal that aborts when the gateway has gone. */
export type GatewayGone = () => AbortSignal;

/** Answers one kind of the gateways' calls, however they travel. */
export interface GatewayHandler {
  path: string;
  handle: (body: unknown, database: Database, gone: GatewayGone) => Promise<unknown>;
}

export function gatewayHandler<C extends InternalCall>(
  call: C,
  run: (request: z.output<C['request']>, database: Database, gone: GatewayGone) => Promise<z.output<C['response']>>,
  { evenIfBehind = false, throughFailover = false } = {},
): GatewayHandler {
  return {
    path: call.path,
    handle(body, database, gone) {
      const work = (on = database): Promise<unknown> => run(z.parse<C['request']>(call.request, body), on, gone);
      if (throughFailover) return database.throughFailover(work);
      return evenIfBehind ? work() : database.guard.around(work);
    },
  };
}

/** Answers one item of a batch. In a shared transaction, `work` must refuse before it writes anything. */
export async function answer<Value>(work: () => Promise<Value>): Promise<Answer<Value>> {
  try {
    return { value: await work() };
  } catch (error) {
    if (error instanceof SluiceError) return { failure: error.toFailure() };
    throw error;
  }
}
