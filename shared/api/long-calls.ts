const LONG_CALLS: Record<string, RegExp> = {
  POST: /\/(complete|labels|retention\/(preview|run)|(assets\/move|assets\/delete|undelete)(-async)?)$/,
  PUT: /\/artifacts\/[^/]+\/status$/,
  DELETE: /\/repositories\/[^/]+\/assets?$/,
};

/**
 * Whether a call of the JSON API may take up to `COMPLETE_WAIT_MS`, because it waits for a job or goes through any number of artifacts.
 * `path` is a request's, or an operation's.
 */
export function isLongCall(method: string, path: string): boolean {
  return LONG_CALLS[method]?.test(path) ?? false;
}
