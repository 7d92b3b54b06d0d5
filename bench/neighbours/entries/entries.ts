import type { Entry } from '../entry.js';
import { ACCESS } from './access.js';
import { ADMIN } from './admin.js';
import { BYTES } from './bytes.js';
import { CATALOG } from './catalog.js';
import { FEED } from './feed.js';
import { INSTALLS } from './installs.js';
import { PEOPLE } from './people.js';
import { PROPERTIES } from './properties.js';
import { RELEASES } from './releases.js';
import { SEARCH } from './search.js';
import { SIGN_IN } from './sign-in.js';
import { SITE_ENTRIES } from './sites.js';
import { TRANSFERS } from './transfers.js';
import { TREE } from './tree.js';
import { UPKEEP } from './upkeep.js';
import { UPLOADS } from './uploads.js';
import { WEBHOOKS } from './webhooks.js';

/**
 * Every operation of the API needs an entry. The order matters: a verification reads the whole installation, so it
 * comes while that holds only its own state, and an entry that moves or spoils a shared state comes after those that read it.
 */
export const ENTRIES: readonly Entry[] = [
  ...UPKEEP,
  ...CATALOG,
  ...SEARCH,
  ...PROPERTIES,
  ...RELEASES,
  ...TREE,
  ...BYTES,
  ...INSTALLS,
  ...UPLOADS,
  ...TRANSFERS,
  ...SITE_ENTRIES,
  ...ACCESS,
  ...SIGN_IN,
  ...PEOPLE,
  ...WEBHOOKS,
  ...ADMIN,
  ...FEED,
];
