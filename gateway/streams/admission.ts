import { SluiceError } from '../../shared/errors.js';
import type { OutageSlots } from '../../shared/internal/renewal.js';
import { reportSlots } from '../../shared/internal/slots.js';
import { SLOTLESS_BYTES } from '../../shared/limits.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import { partyKey } from '../../shared/traffic.js';
import type { ControlClient } from '../cluster/client.js';
import { StreamGroup, type GroupName } from './stream-group.js';
import type { Stream } from './stream.js';

const WAITING_REPORT_MS = 50;
const RUNNING_REPORT_MS = 500;
const REPORT_DEADLINE_MS = 2000;

function nameOf({ facts: { direction, pass, uploadId } }: Stream): GroupName {
  return { direction, principalId: pass.principalId, class: pass.class, ticketId: pass.transferId ?? uploadId };
}

/** Keeps requests waiting until control gives them a slot, or a block of slots for requests to come. One call carries all that has changed since the last. */
export class Admission {
  readonly #groups = new Map<string, StreamGroup>();
  readonly #groupOf = new Map<Stream, StreamGroup>();
  readonly #loop: Loop;
  #sequence = 0;
  #controlKnowsOfNone = true;
  #cutOff = false;

  constructor(
    private readonly control: ControlClient,
    private readonly gatewayId: string,
    private readonly outageSlots: () => OutageSlots | undefined,
    log: Logger,
  ) {
    const hasWaiters = (): boolean => [...this.#groups.values()].some((group) => group.waiting.size > 0);
    this.#loop = new Loop(
      'reporting slots',
      () => (hasWaiters() ? WAITING_REPORT_MS : RUNNING_REPORT_MS),
      () => this.#report(),
      log,
    );
  }

  enter(stream: Stream): Promise<void> | undefined {
    const takesSlot = (stream.facts.size ?? Infinity) > SLOTLESS_BYTES;
    if (!takesSlot && stream.facts.pass.transferId === undefined) return undefined;
    const name = nameOf(stream);
    const key = `${name.direction} ${partyKey(name)} ${name.ticketId ?? ''}`;
    const group = this.#groups.get(key) ?? new StreamGroup(name);
    this.#groups.set(key, group);
    this.#groupOf.set(stream, group);
    if (takesSlot) return this.#wait(stream, group);
    group.track(stream);
    return undefined;
  }

  leave(stream: Stream): void {
    const group = this.#groupOf.get(stream);
    if (!group) return;
    this.#groupOf.delete(stream);
    group.remove(stream);
    group.admitFromBlock();
    if (!group.hasBlock) void this.#loop.runSoon();
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  async #wait(stream: Stream, group: StreamGroup): Promise<void> {
    const turn = new Promise<void>((resolve, reject) =>
      group.waiting.set(stream, (refusal) => (refusal ? reject(refusal) : resolve())),
    );
    const stopListening = stream.exchange.onInterrupt((cause) => group.settle(stream, cause));
    group.admitFromBlock();
    if (this.#cutOff) this.#admitUnasked(group, stream);
    if (group.waiting.has(stream) || this.#cutOff) void this.#loop.runSoon();
    stream.waiting = true;
    try {
      await turn;
    } finally {
      stream.waiting = false;
      stopListening();
    }
  }

  /** Without control, a gateway lets in downloads by itself, within its share of the slots. Half of them are kept for principals below their own share. */
  #admitUnasked(group: StreamGroup, stream: Stream): void {
    const [slots, { direction, pass }] = [this.outageSlots(), stream.facts];
    if (!slots || direction !== 'download' || !group.waiting.has(stream)) return;
    const share = (limit: number): number => Math.max(1, Math.floor(limit / slots.gateways));
    let [all, own] = [0, 0];
    for (const { name, running } of this.#groups.values()) {
      if (name.direction !== direction) continue;
      all += running.size;
      if (name.principalId === pass.principalId) own += running.size;
    }
    const ownLimit = pass.maxDownloads ?? (all < share(slots.total) / 2 ? Infinity : slots.perPrincipal);
    if (all < share(slots.total) && own < share(ownLimit)) group.admit(stream);
  }

  async #report(): Promise<void> {
    for (const [key, group] of this.#groups) if (group.isEmpty) this.#groups.delete(key);
    const groups = [...this.#groups.values()];
    if (groups.length === 0 && this.#controlKnowsOfNone) return;
    this.#controlKnowsOfNone = false;

    const askedAt = performance.now();
    const reports = groups.map((group) => group.report(askedAt));
    try {
      const request = { gateway: this.gatewayId, sequence: ++this.#sequence, groups: reports };
      const verdicts = await this.control.call(reportSlots, request, REPORT_DEADLINE_MS);
      for (const [index, verdict] of verdicts.entries()) groups[index]?.apply(verdict, askedAt);
      // Control counts a block until a report says that it has been given up.
      if (
        verdicts.some(
          ({ block }, index) => block === 0 && (reports[index]?.running ?? 0) > (groups[index]?.running.size ?? 0),
        )
      )
        void this.#loop.runSoon();
      this.#controlKnowsOfNone = groups.length === 0;
      this.#cutOff = false;
    } catch (error) {
      this.#cutOff = true;
      for (const group of this.#groups.values()) {
        for (const stream of group.waiting.keys()) {
          this.#admitUnasked(group, stream);
          group.settle(stream, SluiceError.from(error));
        }
      }
      throw error;
    }
  }
}
