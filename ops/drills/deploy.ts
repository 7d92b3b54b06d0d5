import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** The clone that the drills run from. */
export const ROOT = fileURLToPath(new URL('../../../', import.meta.url));
export const DEPLOY = join(ROOT, 'ops', 'deploy');
