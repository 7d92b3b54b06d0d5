/** As in package.json, which a bundled client does not have beside it. */
export const VERSION = '0.2.0';
