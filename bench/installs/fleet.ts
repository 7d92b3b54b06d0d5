import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { z } from 'zod';
import type { Section } from '../../ops/figures.js';
import { confined } from '../../ops/processes/confine.js';
import { sectionOf } from './results.js';

const CASES = fileURLToPath(new URL('fleet-cases.js', import.meta.url));
const Results = z.array(z.object({ work: z.string(), measured: z.string(), target: z.string(), met: z.boolean() }));

/** Rollouts to many watchers, in network namespaces. It needs root on Linux. */
export async function fleet(): Promise<Section> {
  const { stdout } = await promisify(execFile)(...confined([process.execPath, CASES], '20m'));
  return sectionOf(Results.parse(JSON.parse(stdout)));
}
