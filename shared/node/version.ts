// The client in one file has no package.json beside it, so its build writes the version in here.
import { readFileSync } from 'node:fs';
import { z } from 'zod';

const manifest: unknown = JSON.parse(readFileSync(new URL('../../../package.json', import.meta.url), 'utf8'));

export const VERSION = z.object({ version: z.string() }).parse(manifest).version;
