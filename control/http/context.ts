import type { BlockList } from 'node:net';
import type { HttpBindings } from '@hono/node-server';
import type { Context } from 'hono';
import type { Logger } from '../../shared/node/log.js';
import type { Bookkeeper } from '../bandwidth/bookkeeper.js';
import type { Database } from '../database/database.js';
import type { OidcVerifier } from '../sign-in/oidc.js';
import type { Courier } from '../webhooks/courier.js';

/** What control's routes work with. Made once at start. */
export interface Services {
  database: Database;
  bookkeeper: Bookkeeper;
  oidc: OidcVerifier;
  courier: Courier;
  allowedTargets: BlockList;
  installationId: string;
  clusterSecret: string;
  log: Logger;
}

export interface AppEnv {
  Bindings: HttpBindings;
  Variables: { requestId: string; address: string | null; origin: string | undefined; existed?: true };
}

export type RequestContext = Context<AppEnv, string>;
