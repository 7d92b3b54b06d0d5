import { setMaxListeners } from 'node:events';
import { availableParallelism, hostname, machine, totalmem, type } from 'node:os';
import { SluiceError } from '../shared/errors.js';
import { KiB } from '../shared/limits.js';
import { runFairness, secondsOfFairness } from './fairness-runs.js';
import { cellsOf, nameOf, type Profile } from './matrix.js';
import { Observer, type Surroundings } from './probes/observer.js';
import { formatNumber, formatRate } from './report/format.js';
import type { LeftOut, Measured, Report } from './report/report.js';
import { Runner } from './runner.js';
import type { Needs } from './sizing/model.js';
import { sizingFor } from './sizing/sizing.js';
import { freeBytes, gatewaysUp, Scratch } from './targets/scratch.js';
import { type Installation, type Target, targetOf, withThrowaway } from './targets/target.js';

export { renderHtml } from './report/html.js';
export { sectionsOf } from './report/sections.js';

/** The most of the store's spare room that a run takes. */
const FREE_SPACE_SHARE = 0.5;

export interface Request {
  /** Where to start a throwaway instance, or the installation to load. */
  place: { directory: string } | Installation;
  profile: Profile;
  only: readonly string[];
  needs: Needs;
  assumed: string[];
  linkIsKnown: boolean;
  signal: AbortSignal;
  note: (line: string) => void;
}

type Findings = Pick<Report, 'cells' | 'fairness' | 'leftOut' | 'bounds' | 'target'>;

async function survey({ admin, url }: Target, { needs, linkIsKnown, signal }: Request): Promise<Surroundings> {
  if (!(await admin.api.getCaller({}, { signal })).admin)
    throw new SluiceError(
      'permission_missing',
      "The benchmark needs an admin's key, to create its scratch repository.",
    );
  const [limits, gateways] = await Promise.all([admin.api.getLimits({}, { signal }), gatewaysUp(admin, signal)]);
  const sharesMachine =
    /^(localhost|127\.[\d.]+|\[::1\])$/.test(new URL(url).hostname) ||
    gateways.some(({ name }) => name.startsWith(`${hostname()} `));
  const linkBytesPerSecond = linkIsKnown && !sharesMachine ? needs.linkBytesPerSecond : null;
  return { limits, gateways: Math.max(1, gateways.length), sharesMachine, linkBytesPerSecond };
}

function summaryOf(result: Measured | LeftOut): string {
  if ('reason' in result) return `${result.name}: ${result.reason}`;
  return `${nameOf(result)}: ${formatRate(result.bytesPerSecond)}, ${formatNumber(result.operationsPerSecond)} a second`;
}

async function measure(target: Target, request: Request, endsAt: number): Promise<Findings> {
  const { profile, only, note, signal: interrupt } = request;
  const surroundings = await survey(target, request);
  const spareBytes = (await freeBytes(target.admin, interrupt)) - Number(surroundings.limits.minFreeBytes);
  const diskBytes = Math.min(profile.bounds.diskBytes, Math.max(0, Math.floor(spareBytes * FREE_SPACE_SHARE)));
  const bounds = { ...profile.bounds, diskBytes };

  const ending = new AbortController();
  const timer = setTimeout(() => ending.abort(new Error('The time ran out.')), endsAt - performance.now());
  const signal = AbortSignal.any([interrupt, ending.signal]);
  setMaxListeners(0, signal);

  const scratch = new Scratch(target.admin);
  const observer = new Observer(target, surroundings, signal);
  const runner = new Runner({
    target,
    scratch,
    observer,
    cellSeconds: profile.cellSeconds,
    bounds,
    endsAt,
    signal,
    interrupt,
  });
  const { gateways, sharesMachine } = surroundings;
  const findings: Findings = {
    bounds,
    target: {
      kind: target.local ? 'throwaway' : 'installation',
      url: target.url,
      gateways,
      sharesMachine,
      inMemory: target.local?.inMemory ?? false,
    },
    cells: [],
    fairness: [],
    leftOut: [],
  };

  try {
    if (!target.local) note(`Working in the scratch repository ${scratch.name}.`);
    await scratch.create(bounds.seconds);
    const cold = await runner.attempt('Warming up', () => runner.warmUp());
    if (cold) findings.leftOut.push(cold);

    const cells = cellsOf(profile, request.needs).filter(({ work }) => only.includes(work));
    const fairnessInCells = only.includes('fairness') ? secondsOfFairness(target, profile) / profile.cellSeconds : 0;
    for (const [index, cell] of cells.entries()) {
      const result = await runner.run(cell, cells.length - index - 1 + fairnessInCells);
      if ('reason' in result) findings.leftOut.push(result);
      else findings.cells.push(result);
      note(`[${index + 1}/${cells.length}] ${summaryOf(result)}`);
    }

    if (only.includes('fairness')) {
      note('Fairness...');
      const result = await runner.attempt('Fairness', () => runFairness(target, surroundings, runner, profile, signal));
      if ('reason' in result) findings.leftOut.push(result);
      else findings.fairness = result;
    }
    return findings;
  } finally {
    clearTimeout(timer);
    // A throwaway instance goes as a whole.
    if (!target.local) await scratch.remove();
  }
}

export async function runBench(request: Request): Promise<Report> {
  const { place, profile } = request;
  const [startedAt, start] = [new Date().toISOString(), performance.now()];
  const run = (target: Target): Promise<Findings> => measure(target, request, start + profile.bounds.seconds * 1000);
  if ('directory' in place) request.note(`Starting a throwaway instance in ${place.directory}.`);
  const findings = await ('directory' in place ? withThrowaway(place.directory, run) : run(await targetOf(place)));
  return {
    startedAt,
    seconds: (performance.now() - start) / 1000,
    profile: profile.name,
    generator: {
      cores: availableParallelism(),
      memoryBytes: totalmem(),
      system: `${type()} ${machine()}`,
      node: process.versions.node,
      peakMemoryBytes: process.resourceUsage().maxRSS * KiB,
    },
    ...findings,
    sizing: sizingFor(request.needs, request.assumed, findings.cells, findings.target),
  };
}
