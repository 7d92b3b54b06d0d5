import { MiB } from '../../shared/limits.js';
import { nameOf } from '../matrix.js';
import { BOTTLENECKS } from '../sizing/bottleneck.js';
import { DISK_SHARE, type Needs } from '../sizing/model.js';
import { CACHED_PACKAGES, type SitePlan } from '../sizing/sites.js';
import { formatLink, formatNumber, formatRate, formatSeconds, formatShare, formatSize } from '../format.js';
import type { Measured, Report, Sizing } from './report.js';

export type Block =
  | { kind: 'text' | 'command'; text: string }
  | { kind: 'list'; items: string[] }
  | { kind: 'table'; header: string[]; rows: string[][] };

/** The report's words and figures, for the terminal and the page alike. */
export interface Section {
  id: 'run' | 'sizing' | 'sites' | 'disk' | 'extrapolated' | 'speed' | 'cost' | 'waiting' | 'fairness' | 'left-out';
  title: string;
  blocks: Block[];
}

function text(...sentences: (string | false)[]): Block {
  return { kind: 'text', text: sentences.filter(Boolean).join(' ') };
}

function shown(value: number | null | undefined, format = formatNumber): string {
  return value === null || value === undefined ? '-' : format(value);
}

function cellTable(cells: readonly Measured[], columns: Record<string, (cell: Measured) => string>): Block {
  const rows = cells.map((cell) => [nameOf(cell), ...Object.values(columns).map((show) => show(cell))]);
  return { kind: 'table', header: ['Cell', ...Object.keys(columns)], rows };
}

function aboutRun({ target, generator, profile, startedAt, seconds, cells }: Report): Section {
  const where = target.kind === 'throwaway' ? 'a throwaway instance' : target.url;
  const limited = cells.filter(({ bottleneck }) => bottleneck === 'generator' || bottleneck === 'shared-cpu').length;
  const disturbed = cells.filter(({ bottleneck }) => bottleneck === 'other-programs').length;
  const blocks = [
    text(
      `The ${profile} profile ran for ${formatSeconds(seconds)} from ${startedAt.replace(/\.\d+/, '')}, against ${where}`,
      `with ${target.gateways} gateway${target.gateways === 1 ? '' : 's'}.`,
      `It moved ${formatSize(cells.reduce((sum, { bytes }) => sum + bytes, 0))} in its cells, and checked all that it received.`,
    ),
    text(
      `The load generator ran on ${generator.cores} cores and ${formatSize(generator.memoryBytes)} of memory (${generator.system}, Node ${generator.node}),`,
      `and took at most ${formatSize(generator.peakMemoryBytes)}.`,
      target.sharesMachine && 'It shared this machine with the servers.',
      limited > 0 &&
        `In ${limited} of ${cells.length} cells the generator or its machine ran out of CPU first, so those understate Sluice.`,
      disturbed > 0 && `Other programs took CPU from ${disturbed} of ${cells.length} cells.`,
      target.inMemory &&
        "The instance's directory is in memory (tmpfs), so no disk was measured. Choose one with --dir.",
    ),
  ];
  return { id: 'run', title: 'The run', blocks };
}

function aboutSites({ sites, siteAgents, siteLinkBytesPerSecond }: Needs, plan: SitePlan): Section {
  const verdicts = {
    always: 'That fits the window, even with no prefetch.',
    'after a prefetch': 'That fits the window only if the package is prefetched.',
    never: 'That misses the window even after a prefetch, so give the site a faster machine or network, or divide it.',
  };
  const rows = [
    ['Cap on the link', formatRate(plan.capBytesPerSecond), `A little below ${formatLink(siteLinkBytesPerSecond)}`],
    ['Cache', formatSize(plan.cacheBytes), `${CACHED_PACKAGES} packages`],
    ['Load on the main site', formatRate(plan.mainBytesPerSecond), `While all ${sites} fetch at once`],
  ];
  const blocks: Block[] = [
    text(
      `A whole package crosses the link once, in ${formatSeconds(plan.copySeconds)}, and a delta sooner.`,
      `The site's gateway gives it to ${siteAgents} agents in ${formatSeconds(plan.localSeconds)}, if it is as fast as the one measured here.`,
      verdicts[plan.fitsWindow],
      `With no gateway there, they would need ${formatSeconds(plan.withoutSiteSeconds)}.`,
    ),
    { kind: 'table', header: ['What', 'Advice', 'Why'], rows },
    {
      kind: 'command',
      text: `sluice site create NAME --bytes-per-second ${plan.capBytesPerSecond} --prefetch 'REPO:*@STAGE'`,
    },
  ];
  return { id: 'sites', title: 'Each other site', blocks };
}

function aboutSizing({ needs, assumed, basis, capacity, plan, sitePlan, extrapolated }: Sizing): Section[] {
  const { disk, limits } = plan;
  const rollout = `${needs.agents} agents fetch ${formatSize(needs.packageBytes)} each in ${formatSeconds(plan.rolloutSeconds)} over ${formatLink(needs.linkBytesPerSecond)}`;
  const window = formatSeconds(needs.windowSeconds);
  const advice = [
    [
      'Gateways',
      String(plan.gateways),
      `Each measured at ${formatRate(capacity.downloadBytesPerSecond)} in ${nameOf(basis.download)}`,
    ],
    ['Memory of a gateway', shown(plan.gatewayMemoryBytes, formatSize), 'With every download slot taken'],
    [
      'Cap on downloads',
      formatRate(limits.downloadBytesPerSecond),
      `A little below the speed of the ${plan.runsOutFirst}`,
    ],
    ['Cap on uploads', formatRate(limits.uploadBytesPerSecond), 'A little below the link, or PUT if that is slower'],
    ['Download slots', String(limits.maxDownloads), `${limits.maxDownloadsPerPrincipal} for one principal`],
    ['Upload slots', String(limits.maxUploads), `${limits.maxUploadsPerPrincipal} for one principal`],
    [
      'Disk',
      formatSize(disk.totalBytes),
      `${formatSize(disk.storeBytes)} for the store, the rest for replicas and backups`,
    ],
  ];
  const space: [string, number, string][] = [
    ['Data', disk.dataBytes, 'Today'],
    ['Growth', disk.growthBytes, `${formatShare(needs.growthPerYear)} a year until year ${needs.years}`],
    ['Revisions', disk.revisionBytes, `${formatShare(needs.revisionShare)} of both`],
    ['Staging', disk.stagingBytes, 'A package in every upload slot'],
    ['Kept free', disk.freeBytes, `So that the store is at most ${formatShare(DISK_SHARE)} full`],
    ['Replicas', disk.replicaBytes, `${needs.replicas - 1} x the five above`],
    ['Backups', disk.backupBytes, `${needs.backups} x data, growth and revisions`],
    ['Total', disk.totalBytes, `${formatNumber(disk.totalBytes / 1e12)} TB, as disks are sold`],
  ];
  const recommendation: Block[] = [
    text(
      plan.fitsWindow
        ? `${rollout}, within the window of ${window}.`
        : `${rollout}, which misses the window of ${window}.`,
      `The ${plan.runsOutFirst === 'link' ? 'link runs' : 'gateways run'} out first.`,
      plan.linkNeededBytesPerSecond > needs.linkBytesPerSecond &&
        `To fit with time to spare it needs ${formatLink(plan.linkNeededBytesPerSecond)}.`,
      assumed.length > 0 && `Assumed, since you did not give them: ${assumed.join(', ')}.`,
    ),
    { kind: 'table', header: ['What', 'Advice', 'Why'], rows: advice },
    { kind: 'command', text: plan.command },
  ];
  const rows = space.map(([what, bytes, why]) => [what, formatSize(bytes), why]);
  return [
    { id: 'sizing', title: 'Recommendation', blocks: recommendation },
    ...(sitePlan ? [aboutSites(needs, sitePlan)] : []),
    { id: 'disk', title: 'Disk', blocks: [{ kind: 'table', header: ['For', 'Space', 'How'], rows }] },
    { id: 'extrapolated', title: 'What was extrapolated', blocks: [{ kind: 'list', items: extrapolated }] },
  ];
}

function aboutCells(cells: readonly Measured[]): Section[] {
  const speed = cellTable(cells, {
    'MiB/s': (cell) => shown(cell.work === 'catalog' ? null : cell.bytesPerSecond / MiB),
    'Ops/s': (cell) => shown(cell.operationsPerSecond),
    '1st byte': (cell) => shown(cell.firstByteMs?.p50),
    p50: (cell) => shown(cell.durationMs?.p50),
    p95: (cell) => shown(cell.durationMs?.p95),
    p99: (cell) => shown(cell.durationMs?.p99),
    'Ran out first': (cell) => BOTTLENECKS[cell.bottleneck],
  });
  const cost = cellTable(cells, {
    'Gateway s/GiB': (cell) => shown(cell.cpuSecondsPerGiB.gateway),
    'All s/GiB': (cell) => shown(cell.cpuSecondsPerGiB.servers),
    Memory: (cell) => shown(cell.memory?.bytes, formatSize),
    'Per stream': (cell) => shown(cell.memory?.bytesPerStream, formatSize),
    'Loop p99': (cell) => shown(cell.eventLoopDelayP99Ms, (ms) => `<${formatNumber(ms)} ms`),
    Generator: (cell) => `${Math.round(cell.cores.generator * 100)}%`,
    Refusals: (cell) => String(cell.refusals),
    Retries: (cell) => String(cell.retries),
  });
  const waits = cells
    .filter((cell) => cell.work === 'rollout' || cell.work === 'mixed' || cell.bottleneck === 'slots')
    .flatMap((cell) =>
      cell.classes.map(({ name, firstByteMs: first, meanSlotWaitMs }) => [
        nameOf(cell),
        name,
        ...[first?.p50, first?.p95, first?.p99, meanSlotWaitMs].map((ms) => shown(ms)),
      ]),
    );
  const waiting: Section = {
    id: 'waiting',
    title: 'Waiting by class',
    blocks: [
      text("The time to a download's first byte, and the mean wait for a slot that a gateway counted, in ms."),
      { kind: 'table', header: ['Cell', 'Class', 'p50', 'p95', 'p99', 'For a slot'], rows: waits },
    ],
  };
  const costs =
    "CPU seconds for each GiB, of the gateway and of all servers; the gateway's peak memory, its growth for each client, and its event loop's delay; the load generator's use of one core.";
  return [
    {
      id: 'speed',
      title: 'Speed',
      blocks: [
        text(
          'x is the number of clients. Times are in ms: the median to the first byte, then percentiles of the whole operation.',
        ),
        speed,
      ],
    },
    { id: 'cost', title: 'Cost', blocks: [text(costs), cost] },
    ...(waits.length > 0 ? [waiting] : []),
  ];
}

export function sectionsOf(report: Report): Section[] {
  const { cells, fairness, leftOut, sizing } = report;
  const sections = [aboutRun(report), ...(cells.length > 0 ? aboutCells(cells) : [])];
  if (fairness.length > 0) {
    const rows = fairness.map(({ name, measured, target, met }) => [name, measured, target, met ? 'met' : 'missed']);
    sections.push({
      id: 'fairness',
      title: 'Fairness',
      blocks: [{ kind: 'table', header: ['Check', 'Measured', 'Target', 'Result'], rows }],
    });
  }
  if (leftOut.length > 0) {
    const items = leftOut.map(({ name, reason, failed }) => `${name}${failed ? ' failed' : ''}: ${reason}`);
    sections.push({ id: 'left-out', title: 'Left out', blocks: [{ kind: 'list', items }] });
  }
  const unsized: Section = {
    id: 'sizing',
    title: 'Recommendation',
    blocks: [text('There is none, since neither the rollout nor a GET was measured.')],
  };
  return [...sections, ...(sizing ? aboutSizing(sizing) : [unsized])];
}
