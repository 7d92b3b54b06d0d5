import { grantUnshaped, settle } from '#control/traffic/bandwidth/ledger.js';
import { answerReports, newFairSharing } from '#shared/fair-sharing/reports.js';
import { Scheduler } from '#gateway/shaping/scheduler.js';
import { TrafficMeter } from '#gateway/shaping/traffic-meter.js';
import { inBothDirections, RENEWAL_MS } from '#shared/internal/budget.js';
import { TRAFFIC_REPORT_MS } from '#shared/internal/fair-sharing.js';
import { KiB } from '#shared/limits.js';
import { DIRECTIONS } from '#shared/traffic.js';

export const PRODUCTION = { grantUnshaped, settle, Scheduler };

const WRITE_BYTES = 64 * KiB;
const RENEWAL_DEADLINE_MS = 2000;

/** `principals` is by id, and whatever is left out has its default. */
export function policyWith({ caps, classWeights, principals = {}, fairSharing = true } = {}) {
  const settings = Object.entries(principals).map(([id, set]) => [
    Number(id),
    { weight: 1, download: Infinity, upload: Infinity, ...set },
  ]);
  const [download, upload] = DIRECTIONS.map((direction) =>
    settings.filter(([, set]) => set[direction] < Infinity).map(([id]) => id),
  );
  return {
    caps: { download: Infinity, upload: Infinity, total: Infinity, gateway: Infinity, ...caps },
    fairSharing,
    classWeights: { deploy: 8, interactive: 4, ci: 2, background: 1, public: 1, ...classWeights },
    principals: new Map(settings),
    limited: { download, upload, version: `${download};${upload}` },
  };
}

/** A gateway's process: the real scheduler, with streams and a renewal loop that go by the world's steps. */
class Gateway {
  streams = new Set();
  /** When control made the grant that it has. */
  grantedAt = undefined;
  #renewAt = 0;
  #awaited = undefined;
  #reportAt = 0;
  #meters;

  constructor(world, id, clockSpeed) {
    Object.assign(this, { world, id, clockSpeed, scheduler: new world.code.Scheduler(id) });
    this.#meters = inBothDirections(() => new TrafficMeter(this.now));
  }

  get now() {
    return this.world.now * this.clockSpeed;
  }

  /** `speed` is the most that the stream's peer can move in a second. */
  open(direction, principalId, trafficClass = 'interactive', speed = 1e9) {
    const stream = { direction, party: { principalId, class: trafficClass }, speed, room: 0, moved: 0 };
    stream.close = () => {
      if (stream.waiter) this.scheduler.limiter(direction, this.now).cancel(stream.waiter, this.now);
      this.streams.delete(stream);
    };
    this.streams.add(stream);
    return stream;
  }

  move(stepMs) {
    const hasNews = this.scheduler.tick(this.now);
    for (const stream of this.streams) {
      const perStep = (stream.speed * stepMs) / 1000;
      if (!stream.hasLink) stream.room = Math.min(stream.room + perStep, WRITE_BYTES + perStep);
    }
    for (let turns = [...this.streams]; turns.length > 0;) turns = turns.filter((stream) => this.#write(stream));
    if (this.world.now >= this.#renewAt || (hasNews && this.#awaited === undefined)) this.#renew();
    if (this.world.now >= this.#reportAt) this.#reportTraffic();
  }

  holdBack({ limits, reportInMs }, sentAt) {
    this.scheduler.holdBack(limits, this.now);
    this.#reportAt = sentAt + reportInMs;
  }

  receive(sequence, grant, grantedAt) {
    const accepted = grant !== null && this.scheduler.accept(sequence, grant, this.now);
    if (accepted) this.grantedAt = grantedAt;
    if (sequence !== this.#awaited) return;
    this.#awaited = undefined;
    this.#renewAt = this.world.now + (accepted ? grant.renewInMs : RENEWAL_MS.urgent);
  }

  /** Its streams go on asking, as they may until the process ends. */
  leave() {
    this.world.send(this, this.scheduler.leave(this.now));
    this.#renewAt = Infinity;
    this.#awaited = null;
  }

  #renew() {
    const request = this.scheduler.request(this.now);
    this.#awaited = request.sequence;
    this.#renewAt = this.world.now + this.world.patienceMs;
    this.world.send(this, request);
  }

  #reportTraffic() {
    for (const stream of this.streams) {
      const { moved, delivered = moved, counted = { moved: 0, delivered: 0 } } = stream;
      const bytes = delivered - counted.delivered;
      const tally = { bytes, bufferBytes: bytes - (moved - counted.moved), busyMs: Infinity, streams: 1 };
      this.#meters[stream.direction].count(stream.party, tally);
      stream.counted = { moved, delivered };
    }
    const traffic = inBothDirections((direction) => this.#meters[direction].read(this.now));
    this.#reportAt = this.world.now + TRAFFIC_REPORT_MS.competing;
    this.world.report(this, { gateway: this.id, traffic });
  }

  #write(stream) {
    if (stream.waiter || stream.room < WRITE_BYTES) return false;
    const moved = (bytes) => {
      stream.waiter = undefined;
      // Streams come back for more in the order in which they were served.
      this.streams.delete(stream);
      this.streams.add(stream);
      stream.room -= bytes;
      stream.moved += bytes;
      this.world.onMoved(this, stream, bytes);
    };
    const limiter = this.scheduler.limiter(stream.direction, this.now);
    const allowed = limiter.shapes(stream.party) ? limiter.take(stream.party, WRITE_BYTES, this.now) : stream.room;
    if (allowed > 0) moved(allowed);
    else limiter.wait((stream.waiter = { party: stream.party, wanted: WRITE_BYTES, resolve: moved }), this.now);
    return allowed > 0;
  }
}

/** Gateways, control and the network between them, on a clock that moves in steps. */
export class World {
  now = 0;
  ledger = { since: -Infinity, entries: new Map() };
  fairSharing = newFairSharing();
  gateways = new Set();
  patienceMs = RENEWAL_DEADLINE_MS;
  /** When the copies of a message arrive, in milliseconds from now. With none it is lost. */
  delays = () => [0];
  onMoved = () => undefined;
  onStep = () => undefined;
  #started = 0;
  #requests = [];
  #replies = [];
  #reports = [];

  constructor(policy, { stepMs = 4, code = PRODUCTION } = {}) {
    Object.assign(this, { policy, stepMs, code });
  }

  addGateway(clockSpeed = 1) {
    const gateway = new Gateway(this, `gateway ${++this.#started}`, clockSpeed);
    this.gateways.add(gateway);
    return gateway;
  }

  /** As after a crash of the database: the next renewal begins a new one. */
  loseLedger() {
    this.ledger = undefined;
    this.fairSharing = newFairSharing();
  }

  send(gateway, request) {
    for (const delay of this.delays(gateway)) this.#requests.push({ at: this.now + delay, gateway, request });
  }

  report(gateway, report) {
    for (const delay of this.delays(gateway))
      this.#reports.push({ at: this.now + delay, sentAt: this.now, gateway, report });
  }

  run(durationMs) {
    for (const end = this.now + durationMs; this.now < end;) {
      this.now += this.stepMs;
      this.#answer(this.#arrived(this.#requests));
      for (const { gateway, sequence, grant, grantedAt } of this.#arrived(this.#replies)) {
        gateway.receive(sequence, grant, grantedAt);
      }
      for (const { gateway, report, sentAt } of this.#arrived(this.#reports))
        gateway.holdBack(answerReports(this.fairSharing, this.policy, [report], this.now)[0], sentAt);
      for (const gateway of this.gateways) gateway.move(this.stepMs);
      this.onStep();
    }
  }

  /** The bytes a second that each list of streams moves during a run. */
  rates(durationMs, ...lists) {
    const totals = () => lists.map((streams) => [streams].flat().reduce((sum, { moved }) => sum + moved, 0));
    const before = totals();
    this.run(durationMs);
    return totals().map((total, index) => ((total - before[index]) * 1000) / durationMs);
  }

  #arrived(messages) {
    messages.sort((a, b) => b.at - a.at);
    return messages.splice(messages.findLastIndex(({ at }) => at > this.now) + 1).reverse();
  }

  #answer(batch) {
    if (batch.length === 0) return;
    this.ledger ??= { since: this.now, entries: new Map() };
    const requests = batch.map(({ request }) => request);
    const grants =
      this.code.grantUnshaped(this.policy, requests) ?? this.code.settle(this.ledger, this.policy, requests, this.now);
    batch.forEach(({ gateway, request: { sequence } }, index) => {
      for (const delay of this.delays(gateway)) {
        this.#replies.push({ at: this.now + delay, gateway, sequence, grant: grants[index], grantedAt: this.now });
      }
    });
  }
}
