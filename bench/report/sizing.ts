import { nameOf, type Work } from '../matrix.js';
import { formatRate, formatSize } from '../format.js';
import type { Measured, Report, Sizing } from './report.js';
import { BOTTLENECKS, understates } from '../sizing/bottleneck.js';
import { type Needs, planFor, STREAMS_PER_GATEWAY } from '../sizing/model.js';
import { sitePlanFor } from '../sizing/sites.js';

/** A package file is a little larger than its payload. */
const ALIKE = 1.1;

/** Of the cells nearest in size, the one with the most clients. */
function nearest(cells: readonly Measured[], work: Work, size: number): Measured | undefined {
  const distance = (cell: Measured): number => Math.abs(Math.log((cell.size ?? 1) / size));
  return cells
    .filter((cell) => cell.work === work)
    .sort((a, b) => distance(a) - distance(b) || b.parallel - a.parallel)[0];
}

function extrapolations(
  { needs, basis: { download, upload }, plan }: Omit<Sizing, 'extrapolated'>,
  target: Report['target'],
): string[] {
  const sizeRatio = needs.packageBytes / (download.size ?? 1);
  const notes = [
    understates(download.bottleneck) &&
      `${nameOf(download)} was held back by: ${BOTTLENECKS[download.bottleneck]}. A gateway can carry more than was measured, so the number of gateways is an upper bound and the cap may be too low.`,
    needs.agents > download.parallel &&
      `The rate of ${download.parallel} clients is taken to hold for ${needs.agents}.`,
    (sizeRatio > ALIKE || sizeRatio < 1 / ALIKE) &&
      `The rate for ${formatSize(download.size ?? 0)} is taken to hold for a package of ${formatSize(needs.packageBytes)}.`,
    plan.gateways !== target.gateways &&
      `The rate of ${target.gateways} gateway${target.gateways === 1 ? '' : 's'} is scaled to ${plan.gateways}, each with as much CPU, over a store that keeps up.`,
    target.sharesMachine && 'No network was measured: the link is taken to deliver its stated speed.',
    target.url.startsWith('http:') && 'This was plain HTTP. HTTPS costs a gateway more CPU for each byte.',
    'Downloads read what had just been written, most likely from memory. A package that does not fit there goes at the speed of the disk.',
    upload
      ? `The cap on uploads rests on ${formatRate(upload.bytesPerSecond)} in ${nameOf(upload)}. A disk may be slower once its cache is full.`
      : 'No PUT was measured, so the cap on uploads rests on the link alone.',
    `Slots are rules of thumb: ${STREAMS_PER_GATEWAY} downloads to a gateway, and 1 MiB/s to an upload. Memory is a straight line through the measured peak.`,
    'Disk space is arithmetic on the inputs, and leaves out the database.',
  ];
  return notes.filter((note) => note !== false);
}

export function sizingFor(
  needs: Needs,
  assumed: string[],
  cells: readonly Measured[],
  target: Report['target'],
): Sizing | null {
  const download = nearest(cells, 'rollout', needs.packageBytes) ?? nearest(cells, 'get', needs.packageBytes);
  if (!download) return null;
  const upload = nearest(cells, 'put', needs.packageBytes) ?? null;
  const capacity = {
    downloadBytesPerSecond: download.bytesPerSecond / target.gateways,
    uploadBytesPerSecond: upload?.bytesPerSecond ?? null,
    memory: download.memory,
  };
  const sizing = {
    needs,
    assumed,
    basis: { download, upload },
    capacity,
    plan: planFor(needs, capacity),
    sitePlan: sitePlanFor(needs, capacity),
  };
  return { ...sizing, extrapolated: extrapolations(sizing, target) };
}
