import { fileURLToPath } from 'node:url';
import { z } from 'zod';
import { type Section, table } from '../../ops/figures.js';
import { shell } from '../../ops/processes/programs.js';
import { sectionInNamespaces } from '../installs/results.js';

const AT_SCALE = fileURLToPath(new URL('../../../test/simulation/many-sites.js', import.meta.url));
const Phases = z.array(
  z.object({
    name: z.string(),
    seconds: z.number(),
    cpuSeconds: z.record(z.string(), z.number()),
    gatewayMib: z.number(),
    controlMib: z.number(),
  }),
);

async function manySites(): Promise<Section> {
  const phases = Phases.parse(
    JSON.parse(await shell('"$NODE" "$SCRIPT"', { NODE: process.execPath, SCRIPT: AT_SCALE })),
  );
  const rows = phases.map(({ name, seconds, cpuSeconds, gatewayMib, controlMib }) => [
    ...[name, `${seconds.toFixed(0)} s`],
    ...['gateway', 'control', 'database'].map((role) => `${(cpuSeconds[role] ?? NaN).toFixed(1)} s`),
    `${Math.round(gatewayMib)} / ${Math.round(controlMib)}`,
  ]);
  return {
    lines: table(
      ['At the main site', 'For', "Gateway's CPU", "Control's", "The database's", 'Gateway / control, MiB'],
      rows,
    ),
    met: true,
  };
}

export const SITES = {
  sites: () => sectionInNamespaces(new URL('cases.js', import.meta.url)),
  'many-sites': manySites,
};
