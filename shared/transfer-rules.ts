export const TRANSFER_STATES = ['queued', 'admitted', 'paused', 'completed', 'expired', 'failed', 'cancelled'] as const;
export type TransferState = (typeof TRANSFER_STATES)[number];

/** `expired` is how an admitted transfer is shown once its token has run out. Renewing it needs no new admission. */
export type StoredTransferState = Exclude<TransferState, 'expired'>;

const NEXT_STATES: Record<StoredTransferState, readonly StoredTransferState[]> = {
  queued: ['admitted', 'paused', 'completed', 'failed', 'cancelled'],
  admitted: ['paused', 'completed', 'cancelled'],
  paused: ['queued', 'completed', 'cancelled'],
  // Its token still repeats the transfer, so it can still be revoked.
  completed: ['cancelled'],
  failed: [],
  cancelled: [],
};

export function transferMayBecome(from: StoredTransferState, to: StoredTransferState): boolean {
  return NEXT_STATES[from].includes(to);
}

export function isWaiting(state: TransferState): boolean {
  return state === 'queued' || state === 'paused';
}

export function isRevoked(state: TransferState): boolean {
  return state === 'failed' || state === 'cancelled';
}
