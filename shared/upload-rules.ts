import { DEFAULT_PART_BYTES, MAX_PARTS, MiB } from './limits.js';

export const UPLOAD_STATES = [
  'queued',
  'reserved',
  'uploading',
  'verifying',
  'available',
  'failed',
  'cancelled',
  'expired',
] as const;
export type UploadState = (typeof UPLOAD_STATES)[number];

const NEXT_STATES: Record<UploadState, readonly UploadState[]> = {
  queued: ['reserved', 'uploading', 'verifying', 'cancelled', 'expired'],
  reserved: ['uploading', 'verifying', 'cancelled', 'expired'],
  uploading: ['verifying', 'cancelled', 'expired'],
  // Back to uploading when the sender can mend what verification found.
  verifying: ['available', 'failed', 'uploading', 'cancelled', 'expired'],
  available: [],
  failed: [],
  cancelled: [],
  expired: [],
};

export function mayBecome(from: UploadState, to: UploadState): boolean {
  return NEXT_STATES[from].includes(to);
}

export function hasEnded(state: UploadState): boolean {
  return NEXT_STATES[state].length === 0;
}

export function hasEndedInVain(state: UploadState): boolean {
  return hasEnded(state) && state !== 'available';
}

export function takesParts(state: UploadState): boolean {
  return mayBecome(state, 'verifying');
}

/** The wanted part size, grown in whole MiB until the file fits the most parts that a session may have. */
export function choosePartSize(size: number | undefined, wanted = DEFAULT_PART_BYTES): number {
  return (size ?? 0) <= wanted * MAX_PARTS ? wanted : Math.ceil((size ?? 0) / MAX_PARTS / MiB) * MiB;
}

/** An empty file has no parts. */
export function partCount(size: number, partSize: number): number {
  return Math.ceil(size / partSize);
}

/** Every part but the last is full. */
export function partLength(size: number, partSize: number, index: number): number {
  return Math.max(0, Math.min(partSize, size - index * partSize));
}

export interface Coverage {
  /** The indexes that have no part yet. */
  missing: number[];
  /** The indexes whose part does not fit a file of this size. */
  misfit: number[];
}

export function coverage(size: number, partSize: number, parts: readonly { index: number; size: number }[]): Coverage {
  const present = new Set(parts.map((part) => part.index));
  return {
    missing: Array.from({ length: partCount(size, partSize) }, (_, index) => index).filter(
      (index) => !present.has(index),
    ),
    misfit: parts.filter((part) => part.size !== partLength(size, partSize, part.index)).map((part) => part.index),
  };
}
