import { DEFAULT_LIMITS } from '../../shared/api/admin.js';
import { KiB, MAX_QUEUED, MAX_SLOTS, MiB } from '../../shared/limits.js';

/** A cap shares bandwidth only while it, and not the link or a gateway, is what holds traffic back. */
export const CAP_SHARE = 0.9;
/** A rollout is planned to take this much of its window. */
export const WINDOW_SHARE = 0.8;
export const STREAMS_PER_GATEWAY = 1000;
/** A disk is planned to be this full at most. */
export const DISK_SHARE = 0.9;
/** Admission keeps the last quarter of the slots for classes that hold less than their share. */
const OPEN_SLOT_SHARE = 0.75;
/** What a stream owns even when the process did not have to grow for it. */
const LEAST_STREAM_BYTES = 64 * KiB;
const UPLOAD_SLOT_BYTES_PER_SECOND = MiB;
const FEWEST_UPLOAD_SLOTS = 8;

export interface Needs {
  dataBytes: number;
  agents: number;
  packageBytes: number;
  windowSeconds: number;
  /** The one link that all agents share. */
  linkBytesPerSecond: number;
  /** The copies that the store's own disks keep of each byte. */
  replicas: number;
  /** Earlier revisions and replaced versions, as a share of the data. */
  revisionShare: number;
  growthPerYear: number;
  years: number;
  backups: number;
  /** Other sites, each with so many further agents behind such a link. */
  sites: number;
  siteAgents: number;
  siteLinkBytesPerSecond: number;
}

export interface Capacity {
  /** Of one gateway. */
  downloadBytesPerSecond: number;
  /** Of the store, so more gateways do not raise it. */
  uploadBytesPerSecond: number | null;
  /** A gateway's peak, the streams that it had then, and what each added. */
  memory: { bytes: number; streams: number; bytesPerStream: number } | null;
}

export interface Disk {
  dataBytes: number;
  growthBytes: number;
  revisionBytes: number;
  stagingBytes: number;
  freeBytes: number;
  /** The five above. */
  storeBytes: number;
  replicaBytes: number;
  backupBytes: number;
  totalBytes: number;
}

export interface Plan {
  gateways: number;
  gatewayMemoryBytes: number | null;
  /** At the cap, with no other traffic. */
  rolloutSeconds: number;
  fitsWindow: boolean;
  runsOutFirst: 'link' | 'gateways';
  /** With which the rollout takes its planned share of the window. */
  linkNeededBytesPerSecond: number;
  limits: {
    downloadBytesPerSecond: number;
    uploadBytesPerSecond: number;
    maxDownloads: number;
    maxDownloadsPerPrincipal: number;
    maxUploads: number;
    maxUploadsPerPrincipal: number;
    maxQueued: number;
  };
  command: string;
  disk: Disk;
}

function clamp(value: number, least: number, most: number): number {
  return Math.min(most, Math.max(least, value));
}

/** Rounded down to what a person would type. */
function capBelow(bytesPerSecond: number): number {
  const unit = [MiB, KiB].find((size) => bytesPerSecond >= 50 * size) ?? 1;
  return Math.max(1, Math.floor(bytesPerSecond / unit) * unit);
}

function commandFor(limits: Plan['limits']): string {
  const flags = Object.entries(limits).map(([name, value]) => {
    const size = value % MiB === 0 ? `${value / MiB}MiB` : value % KiB === 0 ? `${value / KiB}KiB` : value;
    return `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)} ${name.includes('Bytes') ? size : value}`;
  });
  return `sluice limits set ${flags.join(' ')}`;
}

function diskFor(needs: Needs, maxUploads: number): Disk {
  const { dataBytes } = needs;
  const growthBytes = Math.ceil(dataBytes * ((1 + needs.growthPerYear) ** needs.years - 1));
  const revisionBytes = Math.ceil((dataBytes + growthBytes) * needs.revisionShare);
  const keptBytes = dataBytes + growthBytes + revisionBytes;
  const stagingBytes = maxUploads * needs.packageBytes;
  const freeBytes = Math.max(DEFAULT_LIMITS.minFreeBytes, Math.ceil((keptBytes + stagingBytes) * (1 / DISK_SHARE - 1)));
  const storeBytes = keptBytes + stagingBytes + freeBytes;
  const replicaBytes = storeBytes * (needs.replicas - 1);
  const backupBytes = keptBytes * needs.backups;
  const totalBytes = storeBytes + replicaBytes + backupBytes;
  return {
    dataBytes,
    growthBytes,
    revisionBytes,
    stagingBytes,
    freeBytes,
    storeBytes,
    replicaBytes,
    backupBytes,
    totalBytes,
  };
}

export function planFor(needs: Needs, capacity: Capacity): Plan {
  const { agents, linkBytesPerSecond: link, windowSeconds } = needs;
  const rolloutBytes = agents * needs.packageBytes;
  const linkNeededBytesPerSecond = rolloutBytes / (windowSeconds * WINDOW_SHARE) / CAP_SHARE;
  // Gateways beyond what the link carries would add nothing.
  const gateways = Math.ceil(Math.min(linkNeededBytesPerSecond, link) / capacity.downloadBytesPerSecond);
  const gatewaysRate = gateways * capacity.downloadBytesPerSecond;
  const downloadBytesPerSecond = capBelow(Math.min(link, gatewaysRate) * CAP_SHARE);
  const uploadBytesPerSecond = capBelow(Math.min(link, capacity.uploadBytesPerSecond ?? link) * CAP_SHARE);

  const atOnce = Math.min(agents, gateways * STREAMS_PER_GATEWAY, MAX_SLOTS * OPEN_SLOT_SHARE);
  const uploadsFed = Math.floor(uploadBytesPerSecond / UPLOAD_SLOT_BYTES_PER_SECOND);
  const maxUploads = clamp(uploadsFed, FEWEST_UPLOAD_SLOTS, DEFAULT_LIMITS.maxUploads);
  const limits = {
    downloadBytesPerSecond,
    uploadBytesPerSecond,
    maxDownloads: Math.max(DEFAULT_LIMITS.maxDownloads, Math.ceil(atOnce / OPEN_SLOT_SHARE)),
    maxDownloadsPerPrincipal: Math.max(DEFAULT_LIMITS.maxDownloadsPerPrincipal, atOnce),
    maxUploads,
    maxUploadsPerPrincipal: Math.ceil(maxUploads / 4),
    maxQueued: clamp(agents, DEFAULT_LIMITS.maxQueued, MAX_QUEUED),
  };

  const { memory } = capacity;
  const moreStreams = Math.max(0, Math.ceil(limits.maxDownloads / gateways) - (memory?.streams ?? 0));
  const rolloutSeconds = rolloutBytes / downloadBytesPerSecond;
  return {
    gateways,
    gatewayMemoryBytes:
      memory && Math.ceil(memory.bytes + moreStreams * Math.max(LEAST_STREAM_BYTES, memory.bytesPerStream)),
    rolloutSeconds,
    fitsWindow: rolloutSeconds <= windowSeconds,
    runsOutFirst: link <= gatewaysRate ? 'link' : 'gateways',
    linkNeededBytesPerSecond,
    limits,
    command: commandFor(limits),
    disk: diskFor(needs, maxUploads),
  };
}
