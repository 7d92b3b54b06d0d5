import { randomUUID } from 'node:crypto';
import { type Failure, SluiceError } from '../../shared/errors.js';
import {
  type GatewayReport,
  IDLE_RENEWAL_MS,
  leave,
  type OutageSlots,
  type PublicKey,
  renew,
  type TrustedSite,
} from '../../shared/internal/renewal.js';
import type { KeyRegistration } from '../../shared/internal/writes.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import type { Store } from '../../shared/node/store/store.js';
import type { StoreWatch } from '../../shared/node/store/watch.js';
import type { ControlClient } from './client.js';

const RENEWAL_DEADLINE_MS = 2000;
/** Health checks within this time share one renewal. */
const FRESH_MS = 50;

/** A storage key that this gateway is writing. Control gives it up as soon as a renewal no longer lists it. */
export interface OpenKey {
  readonly registration: KeyRegistration;
  progress: () => number;
  onGivenUp: () => void;
  close: () => void;
}

/** The gateway's running transfers, which each heartbeat reports and may end. */
export interface RunningStreams {
  report(): Pick<GatewayReport, 'streams' | 'bytesPerSecond'>;
  stop(orders: readonly { id: string; failure: Failure }[]): void;
  stopAll(error: SluiceError): void;
}

export interface HeartbeatParts {
  gatewayId: string;
  control: ControlClient;
  store: Store;
  storeWatch: StoreWatch;
  streams: RunningStreams;
  describe: () => Pick<GatewayReport, 'name' | 'draining' | 'heldTo' | 'process' | 'controls'>;
  outageGraceMs: number;
  log: Logger;
}

/** Tells control, again and again, that this process lives and what it is doing, and hears what must stop. */
export class Heartbeat {
  publicKeys: readonly PublicKey[] = [];
  sites: readonly TrustedSite[] = [];
  outageSlots: OutageSlots | undefined;
  readonly #writing = new Map<string, OpenKey>();
  readonly #loop: Loop;
  #sequence = 0;
  #checkedAt = -Infinity;
  #failure: SluiceError | undefined;
  #trustVersion: number | undefined;
  /** Transfers and principals, by id. */
  #barred = new Set<string | number>();
  /** When the last renewal that was answered went out. What it told us was complete at least until then. */
  #heardAt = -Infinity;

  constructor(private readonly parts: HeartbeatParts) {
    this.#loop = new Loop(
      'sending the heartbeat',
      () => IDLE_RENEWAL_MS,
      () => this.#check(),
      parts.log,
    );
  }

  get isCutOff(): boolean {
    return this.#failure !== undefined && this.#failure.reason !== 'store_unavailable';
  }

  /** Whether a transfer's token may be honoured without asking control. */
  vouchesFor({ transferId, principalId }: { transferId: string; principalId: number }): boolean {
    return this.#isWithinGrace() && !this.#barred.has(transferId) && !this.#barred.has(principalId);
  }

  async openKey(): Promise<OpenKey> {
    this.parts.storeWatch.requireWritable();
    const freeBytes = await this.parts.store.freeBytes();
    const key = randomUUID();
    const open: OpenKey = {
      registration: { key, gateway: this.parts.gatewayId, sequence: this.#sequence, freeBytes },
      progress: () => 0,
      onGivenUp: () => undefined,
      close: () => this.#writing.delete(key),
    };
    this.#writing.set(key, open);
    return open;
  }

  renewSoon(): Promise<void> {
    return this.#loop.runSoon();
  }

  /** Throws unless control has just answered. */
  async confirm(): Promise<void> {
    if (performance.now() - this.#checkedAt > FRESH_MS) await this.renewSoon();
    if (this.#failure) throw new SluiceError(this.#failure.reason, this.#failure.message);
  }

  async stop(): Promise<void> {
    await this.#loop.stop();
    // If control cannot be told, it soon counts this gateway as silent.
    await this.parts.control.call(leave, { gateway: this.parts.gatewayId }, RENEWAL_DEADLINE_MS).catch(() => undefined);
  }

  #isWithinGrace(): boolean {
    return performance.now() - this.#heardAt < this.parts.outageGraceMs;
  }

  async #check(): Promise<void> {
    try {
      await this.#renew();
      this.#failure = undefined;
    } catch (error) {
      this.#failure = SluiceError.from(error);
      // A database that comes back older may give this version to other lists.
      this.#trustVersion = undefined;
      if (this.#failure.reason === 'database_behind') this.#heardAt = -Infinity;
      if (!this.#isWithinGrace()) this.parts.streams.stopAll(this.#failure);
      throw error;
    } finally {
      this.#checkedAt = performance.now();
    }
  }

  async #renew(): Promise<void> {
    const { gatewayId, control, storeWatch, streams, describe } = this.parts;
    const sentAt = performance.now();
    const renewal = {
      gateway: gatewayId,
      sequence: ++this.#sequence,
      freeBytes: storeWatch.freeBytes,
      writing: Object.fromEntries([...this.#writing].map(([key, open]) => [key, open.progress()])),
      report: { ...describe(), ...streams.report(), store: storeWatch.state },
      trustVersion: this.#trustVersion,
    };
    const { stop, givenUp, trust, outageSlots } = await control.call(renew, renewal, RENEWAL_DEADLINE_MS);

    this.#heardAt = sentAt;
    this.outageSlots = outageSlots;
    if (trust) {
      [this.#trustVersion, this.publicKeys, this.sites] = [trust.version, trust.publicKeys, trust.sites];
      this.#barred = new Set([...trust.barred, ...(trust.barredPrincipals ?? [])]);
    }
    streams.stop(stop);
    for (const key of givenUp) this.#writing.get(key)?.onGivenUp();
  }
}
