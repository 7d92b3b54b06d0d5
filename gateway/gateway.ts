import { type Located, lookup, type Question } from '../shared/internal/lookup.js';
import {
  beginWrites,
  type Claim,
  type Commit,
  commitWrites,
  type Publication,
  type Reservation,
  type WriteRequest,
} from '../shared/internal/writes.js';
import type { Logger } from '../shared/node/log.js';
import type { GatewaySettings } from '../shared/node/settings.js';
import { BlockPool } from './buffers.js';
import { Batcher } from './cluster/batcher.js';
import type { ControlClient } from './cluster/client.js';
import { Lease } from './cluster/lease.js';
import { Blobs } from './store/blobs.js';
import type { LocalStore } from './store/local.js';
import { Sweeper } from './uploads/sweeper.js';
import { Workers } from './workers/workers.js';

const LOOKUP_DEADLINE_MS = 2000;
export const WRITE_DEADLINE_MS = 15_000;

/** The parts of a gateway that all its requests share. */
export class Gateway {
  readonly blocks = new BlockPool();
  readonly blobs: Blobs;
  readonly workers: Workers;
  readonly lease: Lease;
  readonly sweeper: Sweeper;
  readonly lookups: Batcher<Question, Located>;
  readonly begins: Batcher<WriteRequest & { claim: Claim }, Reservation>;
  readonly commits: Batcher<Commit, Publication>;
  draining = false;

  constructor(
    readonly settings: GatewaySettings,
    readonly control: ControlClient,
    readonly store: LocalStore,
    readonly log: Logger,
  ) {
    this.blobs = new Blobs(store);
    this.workers = new Workers(store.location, (err) => log.error({ err }, 'a worker thread failed'));
    this.lease = new Lease(control, store, log);
    this.sweeper = new Sweeper(control, store, this.lease, log);
    this.lookups = new Batcher((batch) => control.post(lookup, batch, LOOKUP_DEADLINE_MS));
    this.begins = new Batcher((batch) => control.post(beginWrites, batch, WRITE_DEADLINE_MS));
    this.commits = new Batcher((batch) => control.post(commitWrites, batch, WRITE_DEADLINE_MS));
  }

  async close(): Promise<void> {
    await Promise.all([this.sweeper.stop(), this.lease.stop(), this.workers.close(), this.control.close()]);
  }
}
