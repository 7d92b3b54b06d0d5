import { MiB } from '../../shared/limits.js';
import { WORK } from '../matrix.js';
import { barChart } from './charts.js';
import { formatNumber, formatRate, formatSize } from '../format.js';
import { Markup, markup } from './markup.js';
import type { Measured, Report } from './report.js';
import { type Block, type Section, sectionsOf } from './sections.js';

/** A page is read from the top, and a terminal from the bottom. */
const FIRST: Section['id'][] = ['sizing', 'sites', 'run', 'extrapolated', 'disk'];

const STYLE = new Markup(`
:root { color-scheme: light; --ink: #1b1f24; --soft: #57606a; --paper: #fff; --panel: #f3f5f7; --rule: #d5dae0;
  --s0: #8fb8e6; --s1: #3577c2; --s2: #16365e; }
@media screen and (prefers-color-scheme: dark) {
  :root { color-scheme: dark; --ink: #e6e9ed; --soft: #a0a9b4; --paper: #14171b; --panel: #1f242a; --rule: #39414a;
    --s0: #33649e; --s1: #5a9ce6; --s2: #c3ddfa; }
}
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem; font: 15px/1.5 system-ui, sans-serif;
  color: var(--ink); background: var(--paper); }
h2 { margin: 2.2rem 0 .5rem; break-after: avoid; }
p, li { overflow-wrap: anywhere; }
pre { padding: .8rem 1rem; background: var(--panel); white-space: normal; user-select: all; }
pre span, code { white-space: nowrap; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; border-bottom: 1px solid var(--rule); text-align: left; }
th { color: var(--soft); }
th:first-child, td:first-child { padding-left: 0; white-space: nowrap; }
.figure { text-align: right; }
td.figure { white-space: nowrap; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)); gap: 1.2rem 2rem; margin: 1rem 0; }
figure { margin: 0; }
figure, tr, pre { break-inside: avoid; }
figcaption b { display: block; }
figcaption span { margin-right: 1rem; font-size: 13px; color: var(--soft); }
svg text { font-size: 12px; fill: var(--ink); }
svg .value { fill: var(--soft); }
svg line { stroke: var(--rule); }
.s0 { fill: var(--s0); } .s1 { fill: var(--s1); } .s2 { fill: var(--s2); }
@media print { body { margin: 0; font-size: 12px; } table { font-size: 11px; } .table { overflow: visible; } }
`);

function tableOf(header: string[], rows: string[][]): Markup {
  const kinds = header.map((_, column) =>
    rows.every((row) => /^(-|<?[\d.,]+ ?\S*)$/.test(row[column] ?? '')) ? 'figure' : 'words',
  );
  const head = header.map((name, column) => markup`<th scope="col" class="${kinds[column] ?? ''}">${name}</th>`);
  const body = rows.map(
    (row) => markup`<tr>${row.map((cell, column) => markup`<td class="${kinds[column] ?? ''}">${cell}</td>`)}</tr>\n`,
  );
  return markup`<div class="table"><table><thead><tr>${head}</tr></thead><tbody>${body}</tbody></table></div>`;
}

/** A line must not break at a flag's hyphens. */
function withFlags(text: string): (Markup | string)[] {
  return text.split(/(--[a-z][a-z-]*)/).map((piece, index) => (index % 2 ? markup`<code>${piece}</code>` : piece));
}

function blockOf(block: Block): Markup {
  switch (block.kind) {
    case 'text':
      return markup`<p>${withFlags(block.text)}</p>`;
    case 'command':
      return markup`<pre>${block.text.split(/ (?=--)/).map((words) => markup`<span>${words}</span> `)}</pre>`;
    case 'list':
      return markup`<ul>${block.items.map((item) => markup`<li>${withFlags(item)}</li>`)}</ul>`;
    case 'table':
      return tableOf(block.header, block.rows);
  }
}

function labelOf({ work, size }: Measured): string {
  return size === null ? WORK[work] : `${WORK[work]} ${formatSize(size)}`;
}

function byClients(
  title: string,
  all: Measured[],
  valueOf: (cell: Measured) => number | null | undefined,
  format: (value: number) => string,
): Markup[] {
  const cells = all.filter((cell) => typeof valueOf(cell) === 'number');
  if (cells.length === 0) return [];
  const counts = [...new Set(cells.map((cell) => cell.parallel))].sort((a, b) => a - b);
  const groups = [...new Set(cells.map(labelOf))].map((label) => ({
    label,
    values: counts.map((count) => {
      const cell = cells.find((other) => other.parallel === count && labelOf(other) === label);
      return cell && (valueOf(cell) ?? undefined);
    }),
  }));
  return [
    barChart({ title, series: counts.map((count) => `${count} client${count === 1 ? '' : 's'}`), groups, format }),
  ];
}

function chartsOf(id: Section['id'], { cells, sizing }: Report): Markup[] {
  const matrix = cells.filter(({ work }) => work !== 'rollout' && work !== 'mixed');
  const small = matrix.filter(({ size }) => (size ?? 0) < MiB);
  const large = matrix.filter(({ size }) => (size ?? 0) >= MiB);
  const down = large.filter(({ work }) => work === 'get' || work === 'range');
  const up = large.filter((cell) => !down.includes(cell));
  if (id === 'speed') {
    return [
      ...byClients('Downloads', down, (cell) => cell.bytesPerSecond, formatRate),
      ...byClients('Uploads', up, (cell) => cell.bytesPerSecond, formatRate),
      ...byClients('Small requests a second', small, (cell) => cell.operationsPerSecond, formatNumber),
      ...byClients(
        'Small requests, p99',
        small,
        (cell) => cell.durationMs?.p99,
        (ms) => `${formatNumber(ms)} ms`,
      ),
    ];
  }
  if (id === 'cost') {
    const seconds = (value: number): string => `${formatNumber(value)} s`;
    return [
      ...byClients("Gateway's CPU for each GiB down", down, (cell) => cell.cpuSecondsPerGiB.gateway, seconds),
      ...byClients("Gateway's CPU for each GiB up", up, (cell) => cell.cpuSecondsPerGiB.gateway, seconds),
    ];
  }
  if (id !== 'disk' || !sizing) return [];
  const { disk } = sizing.plan;
  const groups = Object.entries({
    Data: disk.dataBytes,
    Growth: disk.growthBytes,
    Revisions: disk.revisionBytes,
    Staging: disk.stagingBytes,
    'Kept free': disk.freeBytes,
    Replicas: disk.replicaBytes,
    Backups: disk.backupBytes,
  }).map(([label, bytes]) => ({ label, values: [bytes] }));
  return [barChart({ title: `${formatSize(disk.totalBytes)} in all`, series: ['Space'], groups, format: formatSize })];
}

/** One file that loads nothing and runs nothing. */
export function renderHtml(report: Report): string {
  const rank = ({ id }: Section): number => (FIRST.includes(id) ? FIRST.indexOf(id) : FIRST.length);
  const sections = sectionsOf(report)
    .sort((a, b) => rank(a) - rank(b))
    .map(({ id, title, blocks }) => {
      const charts = chartsOf(id, report);
      const shown = charts.length > 0 ? markup`<div class="charts">${charts}</div>` : '';
      return markup`<section id="${id}"><h2>${title}</h2>${shown}${blocks.map(blockOf)}</section>\n`;
    });
  return markup`<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sluice capacity report, ${report.startedAt.slice(0, 10)}</title><style>${STYLE}</style></head>
<body><h1>Sluice capacity report</h1>
${sections}</body></html>
`.source;
}
