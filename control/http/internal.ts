import { z } from 'zod';
import { SluiceError } from '../../shared/errors.js';
import type { Answer, InternalCall } from '../../shared/internal/call.js';
import type { Database } from '../database/database.js';
import type { RequestContext, Services } from './context.js';

export interface InternalRoute {
  path: string;
  handle: (c: RequestContext, services: Services) => Promise<Response>;
}

export function internal<C extends InternalCall>(
  call: C,
  handler: (
    request: z.output<C['request']>,
    database: Database,
    context: { services: Services; signal: () => AbortSignal },
  ) => Promise<z.output<C['response']>>,
): InternalRoute {
  return {
    path: call.path,
    async handle(c, services) {
      const request = z.parse<C['request']>(call.request, await c.req.json());
      const response = await handler(request, services.database, { services, signal: () => c.req.raw.signal });
      return new Response(JSON.stringify(response), { headers: { 'Content-Type': 'application/json' } });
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
