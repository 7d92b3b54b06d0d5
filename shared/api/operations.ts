import { accessOperations } from './access.js';
import { adminOperations } from './admin.js';
import { backupOperations } from './backups.js';
import { catalogOperations } from './catalog.js';
import { diagnosisOperations } from './diagnosis.js';
import { groupOperations } from './groups.js';
import { historyOperations } from './history.js';
import { importOperations } from './imports.js';
import { jobOperations } from './jobs.js';
import { monitorOperations } from './monitor.js';
import { propertyOperations } from './properties.js';
import { releaseOperations } from './releases.js';
import { repositoryOperations } from './repositories.js';
import { rolloutOperations } from './rollouts.js';
import { searchOperations } from './search.js';
import { signInOperations } from './sign-in.js';
import { siteOperations } from './sites.js';
import { ssoOperations } from './sso.js';
import { stageOperations } from './stages.js';
import { transferOperations } from './transfers.js';
import { treeOperations } from './tree.js';
import { upkeepOperations } from './upkeep.js';
import { uploadOperations } from './uploads.js';
import { webhookOperations } from './webhooks.js';

/** The JSON API, by operation id. The routes that carry bytes are in `bytes.ts`. */
export const operations = {
  ...repositoryOperations,
  ...accessOperations,
  ...groupOperations,
  ...signInOperations,
  ...ssoOperations,
  ...catalogOperations,
  ...treeOperations,
  ...propertyOperations,
  ...releaseOperations,
  ...stageOperations,
  ...rolloutOperations,
  ...searchOperations,
  ...uploadOperations,
  ...transferOperations,
  ...siteOperations,
  ...jobOperations,
  ...historyOperations,
  ...adminOperations,
  ...monitorOperations,
  ...diagnosisOperations,
  ...upkeepOperations,
  ...webhookOperations,
  ...backupOperations,
  ...importOperations,
} as const;

export type Operations = typeof operations;
