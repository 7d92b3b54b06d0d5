import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { type Section, table, verdict } from '../../ops/figures.js';
import { confined } from '../../ops/processes/confine.js';
import { type Direction, DIRECTIONS } from '../../shared/traffic.js';
import { Figures, LINK_BITS_PER_SECOND, type Network } from './figures.js';

const CASES = fileURLToPath(new URL('cases.js', import.meta.url));
const LONGEST_RUN = '10m';

interface Row {
  name: string;
  target: string;
  judge: (figures: Figures) => [shown: string, met: boolean];
}

function percent(part: number): string {
  return `${Math.round(100 * part)}%`;
}

function sharing(share = NaN, use = NaN, leastUse = 0.9): [string, boolean] {
  return [`${percent(share)}; ${percent(use)}`, share >= 0.45 && use >= leastUse];
}

function cost(part = NaN, most = 0.05): [string, boolean] {
  return [`${(100 * part).toFixed(1)}%`, part <= most];
}

const LINK_ROWS: Row[] = [
  {
    name: '1 connection against 32: its share; the link used',
    target: '45%; 92%',
    judge: ({ share, use }) => sharing(share, use, 0.92),
  },
  { name: 'The link halves', target: '45%; 90%', judge: (all) => sharing(all.halvedShare, all.halvedUse) },
  { name: 'The link doubles', target: '45%; 90%', judge: (all) => sharing(all.doubledShare, all.doubledUse) },
  { name: '`deploy` against `ci`: off its weight', target: '5%', judge: ({ classesOff }) => cost(classesOff) },
  { name: 'Cost to a principal alone', target: 'none, within 2%', judge: ({ aloneCost }) => cost(aloneCost, 0.02) },
  {
    name: 'Full speed after the other leaves',
    target: '3 s',
    judge: ({ fullSpeedSeconds = NaN }) => [`${fullSpeedSeconds.toFixed(1)} s`, fullSpeedSeconds <= 3],
  },
  { name: 'Cost of one behind a slow link', target: '5%', judge: ({ slowLinkCost }) => cost(slowLinkCost) },
  { name: 'Cost of a slow client', target: '5%', judge: ({ slowReaderCost }) => cost(slowReaderCost) },
];

const LOOPBACK_ROW: Row = {
  name: 'On loopback, 1 against 32: its share; of its rate alone',
  target: '35%, or 80%',
  judge: ({ share = NaN, ofAlone = NaN }) => [
    `${percent(share)}; ${percent(ofAlone)}`,
    share >= 0.35 || ofAlone >= 0.8,
  ],
};

async function measure(direction: Direction, network: Network): Promise<Figures> {
  const { stdout } = await promisify(execFile)(...confined([process.execPath, CASES, direction, network], LONGEST_RUN));
  console.error(`${direction}, ${network}: ${stdout.trim()}`);
  return Figures.parse(JSON.parse(stdout));
}

/** Fair sharing with default settings, on links between network namespaces. It needs root on Linux. */
export async function links(): Promise<Section> {
  // A link leaves the processors mostly idle, so both directions run at once, each with an installation of its own.
  const onLinks: Figures[] = [];
  for (const network of ['direct', 'delayed'] as const)
    onLinks.push(...(await Promise.all(DIRECTIONS.map((direction) => measure(direction, network)))));
  const onLoopback = [await measure('download', 'loopback'), await measure('upload', 'loopback')];

  const rows = [
    ...LINK_ROWS.map((row) => ({ ...row, cells: onLinks.map(row.judge) })),
    { ...LOOPBACK_ROW, cells: onLoopback.map(LOOPBACK_ROW.judge) },
  ];
  const head = [`${LINK_BITS_PER_SECOND / 1e6} Mbit/s`, 'Target', 'Down', 'Up', 'Down, 40 ms', 'Up, 40 ms'];
  const congestionControl = await readFile('/proc/sys/net/ipv4/tcp_congestion_control', 'utf8');
  return {
    lines: table(
      head,
      rows.map(({ name, target, cells }) => [name, target, ...cells.map((cell) => verdict(...cell))]),
    ),
    met: rows.every(({ cells }) => cells.every(([, met]) => met)),
    facts: [`TCP with ${congestionControl.trim()}`],
  };
}
