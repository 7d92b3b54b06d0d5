import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { shell } from '../processes/programs.js';
import { ROOT } from './deploy.js';

/** Release 0.1.0. The clone must have this commit, so it cannot be a shallow one. */
const COMMIT = '9c445015e61b051aa4d33dba09c1aae0d45a57b2';

const RELEASED = join(ROOT, '.tap', 'releases', COMMIT);

/** Builds the last release from git's history, with the dependencies of its own lock file, and gives its folder. */
export async function buildRelease(): Promise<string> {
  if (existsSync(RELEASED)) return RELEASED;
  await shell(
    `rm -rf "$RELEASED.partial"; mkdir -p "$RELEASED.partial"; cd "$RELEASED.partial"
    git -C "$ROOT" archive ${COMMIT} -- . ':!*.test.js' | tar -x
    npm ci --include=dev --ignore-scripts --no-audit --no-fund
    "$NODE" --eval "import('./ops/setup/build.js').then(({ build }) => build())"
    mv "$RELEASED.partial" "$RELEASED"`,
    { ROOT, RELEASED, NODE: process.execPath, NODE_OPTIONS: '' },
  );
  return RELEASED;
}
