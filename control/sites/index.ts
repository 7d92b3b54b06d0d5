// Other sites: their settings and keys, what they should hold, and their gateways' calls.

export { siteCallHandlers } from './calls.js';
export { prefetchHandlers } from './prefetches.js';
export { readSiteSummaries, siteHandlers } from './sites.js';
