import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { z } from 'zod';
import { type Section, table, verdict } from '../../ops/figures.js';
import { confined } from '../../ops/processes/confine.js';

const Result = z.object({ work: z.string(), measured: z.string(), target: z.string(), met: z.boolean() });
export type Result = z.output<typeof Result>;

export function sectionOf(results: readonly Result[]): Section {
  const rows = results.map(({ work, measured, target, met }) => [work, measured, verdict(target, met)]);
  return { lines: table(['Work', 'Measured', 'Target'], rows), met: results.every(({ met }) => met) };
}

/** Runs a script that prints its results as JSON, in network namespaces. That needs root on Linux. */
export async function sectionInNamespaces(script: URL): Promise<Section> {
  const { stdout } = await promisify(execFile)(...confined([process.execPath, fileURLToPath(script)], '20m'));
  return sectionOf(z.array(Result).parse(JSON.parse(stdout)));
}
