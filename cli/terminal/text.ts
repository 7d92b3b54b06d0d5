import type { Paused } from '../../shared/api/backups.js';
import { formatBytes } from '../../shared/sizes.js';

export function formatDuration(ms: number): string {
  if (ms < 950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

export function formatTime(iso: string): string {
  return iso.replace(/\.\d+Z$/, 'Z');
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** Lines up all columns but the last. `widths` only grows, so later rows of a long table can share it. */
export function table(rows: string[][], widths: number[] = []): string[] {
  for (const row of rows) row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, cell.length)));
  const padded = (row: string[]): string[] =>
    row.map((cell, column) => (column === row.length - 1 ? cell : cell.padEnd(widths[column] ?? 0)));
  return rows.map((row) => padded(row).join('  '));
}

export function formatQuota(quotaBytes: string | null): string {
  return quotaBytes === null ? 'none' : formatBytes(quotaBytes);
}

/** Says what a restore has paused, and how to go on. It is empty when nothing is. */
export function pausedLines({ backups, webhooks }: Paused): string[] {
  const paused = [...(backups ? ['scheduled backups'] : []), ...(webhooks > 0 ? [counted(webhooks, 'webhook')] : [])];
  if (paused.length === 0) return [];
  return [
    `Paused by the restore: ${paused.join(' and ')}.`,
    'If this installation takes the place of the original, run "sluice backup resume" against it.',
  ];
}
