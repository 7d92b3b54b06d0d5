import type { Cell } from '../matrix.js';
import type { Scratch } from '../targets/scratch.js';
import { fireCatalogCalls } from './cannon.js';
import { type Allowance, type Member, runCrowd } from './crowd.js';
import { asking, getting, gettingRanges, putting, puttingInParts, RANGE_BYTES } from './operations.js';
import { SMALL_BYTES, type Stock } from './stock.js';
import type { Tally } from './tally.js';

export interface Setting {
  url: string;
  scratch: Scratch;
  stock: Stock;
  signal: AbortSignal;
}

/** The timed part of a cell. */
export type Load = (seconds: number, allowance: Allowance) => Promise<void>;

/** The sizes of the files that a cell reads, and the bytes with which each of its clients can work once. */
export function demandOf({ work, size: given, parallel }: Cell): {
  reads: number[];
  downBytes: number;
  upBytes: number;
} {
  const size = given ?? 0;
  switch (work) {
    case 'rollout':
      return { reads: [], downBytes: size * parallel, upBytes: size };
    case 'get':
      return { reads: [size], downBytes: size * parallel, upBytes: 0 };
    case 'range':
      return { reads: [size], downBytes: RANGE_BYTES * parallel, upBytes: 0 };
    case 'catalog':
      return { reads: [SMALL_BYTES], downBytes: 0, upBytes: 0 };
    case 'mixed':
      return { reads: [SMALL_BYTES, size], downBytes: size * parallel, upBytes: size * Math.ceil(parallel / 3) };
    case 'put':
    case 'multipart':
      return { reads: [], downBytes: 0, upBytes: size * parallel };
  }
}

/** Agents fetch, people browse and CI publishes. Fewer than three clients do all of it in turn. */
async function mixedCrowd(
  { scratch, stock, signal }: Setting,
  size: number,
  count: number,
  tally: Tally,
): Promise<Member[]> {
  const [large, small] = [getting(await stock.files(size)), getting(await stock.files(SMALL_BYTES))];
  const browsing = [asking(await stock.catalogCalls()), small];
  const building = [
    await putting(scratch.R, stock.content(size), signal),
    await putting(scratch.R, stock.content(SMALL_BYTES), signal),
    large,
  ];
  if (count < 3) return stock.members(count, 'interactive', tally, [...browsing, ...building]);
  const third = Math.floor(count / 3);
  return [
    ...stock.members(count - 2 * third, 'deploy', tally, [large, small]),
    ...stock.members(third, 'interactive', tally, browsing),
    ...stock.members(third, 'ci', tally, building),
  ];
}

/** Uploads and hashes what a cell needs. */
export async function prepare(setting: Setting, { work, size: given, parallel }: Cell, tally: Tally): Promise<Load> {
  const { url, scratch, stock, signal } = setting;
  const size = given ?? 0;
  const crowd =
    (members: Member[]): Load =>
    (seconds, allowance) =>
      runCrowd(members, work === 'rollout' ? 0 : seconds, allowance, signal);

  switch (work) {
    case 'rollout':
      return crowd(stock.members(parallel, 'deploy', tally, [getting([await stock.package(size)])]));
    case 'get':
      return crowd(stock.members(parallel, 'ci', tally, [getting(await stock.files(size))]));
    case 'range':
      return crowd(stock.members(parallel, 'ci', tally, [gettingRanges(await stock.files(size))]));
    case 'put':
      return crowd(stock.members(parallel, 'ci', tally, [await putting(scratch.R, stock.content(size), signal)]));
    case 'multipart':
      return crowd(
        stock.members(parallel, 'ci', tally, [await puttingInParts(scratch.R, stock.content(size), signal)]),
      );
    case 'mixed':
      return crowd(await mixedCrowd(setting, size, parallel, tally));
    case 'catalog': {
      const calls = await stock.catalogCalls();
      if (url.startsWith('https:')) return crowd(stock.members(parallel, 'ci', tally, [asking(calls)]));
      const token = scratch.tokenOf('ci');
      return (seconds) => fireCatalogCalls({ url, token, calls, connections: parallel, seconds }, tally, signal);
    }
  }
}
