import { type Section, table, verdict } from '../../ops/figures.js';

export interface Result {
  work: string;
  measured: string;
  target: string;
  met: boolean;
}

export function sectionOf(results: readonly Result[]): Section {
  const rows = results.map(({ work, measured, target, met }) => [work, measured, verdict(target, met)]);
  return { lines: table(['Work', 'Measured', 'Target'], rows), met: results.every(({ met }) => met) };
}
