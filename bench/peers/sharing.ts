import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { z } from 'zod';
import { type Section, table, verdict } from '../../ops/figures.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { judge, measureFairness, type Verdict } from '../fairness/fairness.js';
import { shell } from '../../ops/processes/programs.js';

const AT_SCALE = fileURLToPath(new URL('../../../test/simulation/at-scale.js', import.meta.url));

const Renewing = z.object({ perSecond: z.number(), cpuMs: z.number(), medianWaitMs: z.number() });
const RenewalCost = z.object({
  gateways: z.number(),
  principals: z.number(),
  pure: z.object({ allocationMs: z.number(), cpuMs: z.number() }),
  shaped: Renewing,
  unshaped: Renewing,
});

async function fairness(): Promise<Section> {
  const { cap, download, upload } = await withWorkspace(({ directory, log }) =>
    measureFairness({ data: join(directory, 'sluice'), log }),
  );
  const [down, up] = [judge(download), judge(upload)];
  const cell = (goal?: Verdict): string => verdict(goal?.measured ?? '', goal?.met ?? false);
  const rows = down.map((goal, index) => [goal.name, cell(goal), cell(up[index]), goal.target]);
  return {
    lines: table([`Two gateways under a cap of ${cap / 1e6} MB/s`, 'Downloads', 'Uploads', 'Target'], rows),
    met: [...down, ...up].every(({ met }) => met),
  };
}

async function renewals(): Promise<Section> {
  const output = await shell('"$NODE" "$SCRIPT"', { NODE: process.execPath, SCRIPT: AT_SCALE });
  const { gateways, principals, pure, shaped, unshaped } = RenewalCost.parse(JSON.parse(output));
  const row = (name: string, { cpuMs, medianWaitMs, perSecond }: z.output<typeof Renewing>): string[] => [
    name,
    `${cpuMs.toFixed(2)} ms`,
    `${medianWaitMs.toFixed(1)} ms`,
    perSecond.toFixed(0),
  ];
  const size = `${gateways} gateways and ${principals.toLocaleString('en')} busy principals`;
  const rows = [
    [`The pure code, at ${pure.allocationMs.toFixed(0)} ms a batch`, `${pure.cpuMs.toFixed(2)} ms`, '', ''],
    row('Through PostgreSQL, with caps and ceilings', shaped),
    row('Through PostgreSQL, with none', unshaped),
  ];
  return { lines: table([`One renewal among ${size}`, "Node's CPU", 'Median wait', 'Renewals/s'], rows), met: true };
}

export const SHARING = { fairness, renewals };
