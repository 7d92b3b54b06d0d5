import type { z } from 'zod';

/**
 * One operation of the API. Control validates with it, the OpenAPI document is made from it, and the SDK takes its
 * types from it.
 */
export interface Operation {
  readonly method: 'GET' | 'HEAD' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  /** With `{name}` for each key of `params`. */
  readonly path: string;
  readonly summary: string;
  /**
   * What sending it twice does. `runs-again` is harmless by nature. `saved-result` would do the work twice, so it
   * takes an `Idempotency-Key`, under which a repeat gets the first answer.
   */
  readonly repeat: 'runs-again' | 'saved-result';
  /** Whether it takes `If-Match`. */
  readonly conditional?: true;
  /** Whether a transfer token may call it, for what belongs to its own transfer. */
  readonly takesToken?: true;
  /** Clients ask it before a download, so it is answered during a failover too. */
  readonly precedesDownload?: true;
  /** Whether it is the way to get a credential, and so ignores any that is sent. */
  readonly signsIn?: true;
  /** Whether a request without a credential may call it, with the rights of the principal `anonymous`. */
  readonly public?: true;
  readonly params: z.ZodObject;
  readonly query: z.ZodObject;
  readonly body: z.ZodType;
  readonly status: 200 | 201 | 202 | 204;
  readonly response: z.ZodType;
}

export type ResponseOf<O extends Operation> = z.output<O['response']>;
