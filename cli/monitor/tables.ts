import type { Activity } from '../../shared/api/monitor.js';
import { formatBytes, formatFree, formatRate } from '../../shared/sizes.js';
import type { Direction } from '../../shared/traffic.js';
import { table } from '../terminal/text.js';
import type { InstallationStatus, TrafficSnapshot, TrafficSummary } from './snapshot.js';

const SHARE_HEADER = ['DOWN', 'UP', 'RUNNING', 'QUEUED'];

function holdingNote(heldTo: readonly (string | null)[]): string {
  const rate = heldTo.reduce((sum, each) => sum + Number(each), 0);
  return rate === 0 ? '' : `; fair sharing holds the leading principals to ${formatRate(rate)}`;
}

export function capLines({ limits, gateways }: InstallationStatus): string[] {
  const rate = (direction: Direction): number =>
    gateways.reduce((sum, gateway) => sum + Number(gateway[`${direction}BytesPerSecond`]), 0);
  const row = (name: string, now: number, cap: string | null, heldTo: (string | null)[] = []): string[] => [
    name,
    formatRate(now),
    cap === null ? `no cap${holdingNote(heldTo)}` : `${Math.round((100 * now) / Number(cap))}% of ${formatRate(cap)}`,
  ];
  const each = limits.gatewayBytesPerSecond;
  return table([
    row(
      'Download',
      rate('download'),
      limits.downloadBytesPerSecond,
      gateways.map((gateway) => gateway.heldToDownloadBytesPerSecond),
    ),
    row(
      'Upload',
      rate('upload'),
      limits.uploadBytesPerSecond,
      gateways.map((gateway) => gateway.heldToUploadBytesPerSecond),
    ),
    row('Total', rate('download') + rate('upload'), limits.totalBytesPerSecond),
    ...(each === null ? [] : [['Each gateway', '', `at most ${formatRate(each)} each way`]]),
  ]);
}

export function gatewayLines({ gateways }: InstallationStatus): string[] {
  const rows = gateways.map((gateway) => [
    gateway.name,
    gateway.state,
    gateway.store,
    formatRate(gateway.downloadBytesPerSecond),
    formatRate(gateway.uploadBytesPerSecond),
    String(gateway.downloads + gateway.uploads),
    String(gateway.waiting),
    formatFree(gateway.freeBytes),
  ]);
  return table([['GATEWAY', 'STATE', 'STORE', ...SHARE_HEADER, 'FREE'], ...rows]);
}

function shareCells({
  downloadBytesPerSecond: down,
  uploadBytesPerSecond: up,
  running,
  queued,
}: TrafficSummary): string[] {
  return [formatRate(down), formatRate(up), String(running), String(queued)];
}

function itemCells(item: Activity): string[] {
  return [
    item.heldBack ? 'held back' : item.state,
    item.action,
    item.principal,
    formatRate(item.bytesPerSecond),
    item.size === null ? formatBytes(item.bytes) : `${formatBytes(item.bytes)} of ${formatBytes(item.size)}`,
    `${item.repository}/${item.object}`,
    item.id,
  ];
}

/** A table in at most `height` lines, or none if it has no rows. */
function section<Item>(header: string[], items: Item[], cells: (item: Item) => string[], height: number): string[] {
  if (items.length === 0) return [];
  const shown = items.length < height ? items : items.slice(0, Math.max(1, height - 2));
  const more = items.length - shown.length;
  return ['', ...table([header, ...shown.map(cells)]), ...(more > 0 ? [`and ${more} more`] : [])];
}

/** The principals and the items share what is left of `height`. */
export function topLines(snapshot: TrafficSnapshot, height = Infinity): string[] {
  const { classes, principals, items } = snapshot;
  const classRows = classes.map((share) => [share.name, String(share.weight), ...shareCells(share)]);
  const head = [
    ...capLines(snapshot),
    '',
    ...gatewayLines(snapshot),
    '',
    ...table([['CLASS', 'WEIGHT', ...SHARE_HEADER], ...classRows]),
  ];
  const left = height - head.length;
  const who = section(
    ['PRINCIPAL', ...SHARE_HEADER],
    principals,
    (share) => [share.name, ...shareCells(share)],
    Math.floor(left / 3),
  );
  const header = ['STATE', 'ACTION', 'PRINCIPAL', 'RATE', 'MOVED', 'OBJECT', 'ID'];
  return [...head, ...who, ...section(header, items, itemCells, left - who.length - 1)];
}
