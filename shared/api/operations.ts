import { accessOperations } from './access.js';
import { adminOperations } from './admin.js';
import { catalogOperations } from './catalog.js';
import { historyOperations } from './history.js';
import { repositoryOperations } from './repositories.js';

/** The JSON API, by operation id. The routes that carry bytes are in `bytes.ts`. */
export const operations = {
  ...repositoryOperations,
  ...accessOperations,
  ...catalogOperations,
  ...historyOperations,
  ...adminOperations,
} as const;

export type Operations = typeof operations;
