import { randomUUID } from 'node:crypto';
import { damaged, SluiceError } from '../../shared/errors.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import { siteCheck, type SiteReport } from '../../shared/internal/sites.js';
import { FairQueue } from '../../shared/node/fair-queue.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import { describeProcess } from '../../shared/node/process-report.js';
import type { SiteSettings } from '../../shared/node/settings.js';
import { BlobCache } from '../../shared/node/store/cache.js';
import { IndexBuilder } from '../blobs/indexes.js';
import { CheckedSpans } from '../blobs/spans.js';
import { SharedQuota } from '../cluster/quota.js';
import { ResumeGuard } from '../downloads/resumes.js';
import type { SendTools } from '../downloads/send.js';
import type { DownloadParts } from '../downloads/serve.js';
import { Guards } from '../guards/guards.js';
import { PublicTurns } from '../guards/public-turns.js';
import { RequestLog } from '../server/request-log.js';
import type { Service } from '../server/server.js';
import { Shaper } from '../shaping/shaper.js';
import { RateMeter, type Stream } from '../streams/stream.js';
import { Streams } from '../streams/streams.js';
import { TrafficReporter } from '../streams/traffic-reporter.js';
import { BlockBuffers, BufferPool } from '../workers/buffers.js';
import { Workers } from '../workers/workers.js';
import type { Cache } from './cache.js';
import type { ContentParts } from './download.js';
import { Fills } from './fills.js';
import { type HeartbeatReply, SiteHeartbeat } from './heartbeat.js';
import { Link } from './link.js';
import { SiteLocator } from './locator.js';
import type { OfflineMemory } from './offline.js';
import type { Origin } from './origin.js';
import { Prefetcher } from './prefetcher.js';
import { Relay } from './relay.js';
import type { ResumeLog } from './resume-log.js';
import { LocalSharing } from './sharing.js';
import type { Standing } from './standing.js';
import type { Wanted } from './wanted.js';

/** There are no slots, since downloads that wait for a fill would keep hits from theirs. */
const OPEN_DOWNLOADS = 10_000;
/** With a bound on all together, a few principals' large fills would keep another's small one waiting. */
const LINK_CONNECTIONS = { concurrency: Infinity, perKey: 8 };
const DELTAS = { concurrency: 4, perKey: 2 };
/** Downloads leave 16 of them untouched. */
const LARGE_BUFFERS = 28;
const CHECK_DEADLINE_MS = 5000;
const SECOND_MS = 1000;
const WARM_UP_MS = 20_000;
/** The time of the last heartbeat is saved this often. An older one only shortens the offline window. */
const SAVE_MS = 10_000;

/** What a site reads from its disk before it starts. */
export interface SiteState {
  origin: Origin;
  cache: Cache;
  standing: Standing;
  wanted: Wanted;
  offline: OfflineMemory;
  resumeLog: ResumeLog;
}

function boundedAdmission(): ConstructorParameters<typeof Streams>[0] {
  const [quota, admitted] = [new SharedQuota(OPEN_DOWNLOADS), new WeakSet<Stream>()];
  return {
    enter(stream) {
      if (!quota.take(stream.facts.pass.principal, 1))
        throw new SluiceError('overloaded', 'Too many of your downloads are running. Try again shortly.');
      admitted.add(stream);
      return undefined;
    },
    leave(stream) {
      if (admitted.has(stream)) quota.release(stream.facts.pass.principal, 1);
    },
  };
}

/** Puts together the parts of a site's gateway. */
export class Site implements Service {
  readonly guards: Guards;
  readonly requestLog: RequestLog;
  readonly publicTurns = new PublicTurns();
  readonly standing: Standing;
  readonly offline: OfflineMemory;
  readonly locator: SiteLocator;
  readonly heartbeat: SiteHeartbeat;
  readonly relay: Relay;
  readonly content: ContentParts;
  /** A request adds where its bytes come from. */
  readonly downloads: Omit<DownloadParts, 'locator' | 'open'>;
  readonly verifier = { recheck: (blob: StoredBlob) => this.#recheck(blob) };
  draining = false;
  readonly #uplink = new Link();
  readonly #linkMeter = new RateMeter(performance.now());
  readonly #prefetcher: Prefetcher;
  readonly #workers: Workers;
  readonly #reporter: TrafficReporter;
  readonly #loops: Record<'following' | 'doubts' | 'keeping' | 'warming', Loop>;
  #counted = { servedBytes: 0, linkBytes: 0 };
  #wantedVersion: string | undefined;
  #savedAt = 0;

  constructor(
    readonly settings: SiteSettings,
    private readonly state: SiteState,
    { sendfile, queues }: Pick<SendTools, 'sendfile' | 'queues'>,
    log: Logger,
  ) {
    const { origin, cache, standing, wanted, offline, resumeLog } = state;
    const { store } = cache;
    const [gatewayId, control] = [randomUUID(), new LocalSharing(standing)];
    const shaper = new Shaper(gatewayId, control, log);
    const workers = new Workers(store.location, shaper, (err) => log.error({ err }, 'a worker thread failed'));
    const guards = new Guards((batch) => origin.post(siteCheck, batch, CHECK_DEADLINE_MS), settings.trustedProxies);
    const remote = { origin, downlink: new Link() };
    const turns = { connections: new FairQueue<string>(LINK_CONNECTIONS), deltas: new FairQueue<string>(DELTAS) };
    const fills = new Fills({ ...remote, ...turns, cache }, log);
    const memory = new BlobCache(store);
    const reading = { store, cache: memory, spans: new CheckedSpans(memory, workers) };
    [this.standing, this.offline, this.guards, this.#workers] = [standing, offline, guards, workers];
    this.requestLog = new RequestLog(log);
    this.content = { ...remote, blobs: cache, fills, reading, standing, log };
    this.locator = new SiteLocator(origin, standing, offline, (credential) => guards.batchOwnerOf(credential));
    this.relay = new Relay({ ...remote, uplink: this.#uplink, standing, guards, settings });
    this.#prefetcher = new Prefetcher(cache, fills, wanted, () => void this.heartbeat.sendSoon());
    this.#reporter = new TrafficReporter({
      gatewayId,
      control,
      scheduler: shaper.scheduler,
      queues,
      openStreams: () => streams.open,
      log,
    });
    const observer = { waited: () => undefined, ended: (stream: Stream) => this.heartbeat.ended(stream) };
    const streams: Streams = new Streams(boundedAdmission(), observer, this.#reporter);
    this.downloads = {
      ...{ store, shaper, streams, sendfile, queues, publicTurns: this.publicTurns },
      buffers: new BufferPool(LARGE_BUFFERS),
      blockBuffers: new BlockBuffers(),
      resumes: new ResumeGuard(resumeLog.track, log),
      indexes: new IndexBuilder(
        { store, cache: memory, workers, storeWatch: { require: () => undefined }, log },
        this.verifier,
      ),
    };
    this.heartbeat = new SiteHeartbeat({
      ...{ origin, standing, streams, log },
      prefetcher: this.#prefetcher,
      report: () => this.#report(),
      onReply: (reply) => this.#hear(reply),
      onFailure: (error) => error.reason === 'origin_unreachable' && this.relay.endWaits(error, false),
    });
    const whileLinked = (step: () => Promise<void>) => async (): Promise<void> => {
      if (standing.config && !standing.failure) await step();
    };
    this.#applyCap();
    this.#loops = {
      following: new Loop(
        'prefetching',
        () => SECOND_MS,
        whileLinked(() => this.#follow()),
        log,
      ),
      doubts: new Loop(
        'asking about known keys and names',
        () => SECOND_MS,
        whileLinked(() => this.#settleDoubts()),
        log,
      ),
      keeping: new Loop(
        'keeping the cache',
        () => SECOND_MS,
        () => this.#keep(),
        log,
      ),
      warming: new Loop(
        'keeping connections open',
        () => WARM_UP_MS,
        () => this.locator.warmUp().catch(() => undefined),
        log,
      ),
    };
  }

  async close(): Promise<void> {
    const { origin, cache } = this.state;
    await this.content.fills.stop();
    const stopping = [this.heartbeat, ...Object.values(this.#loops), this.#reporter, this.downloads.shaper].map(
      (each) => each.stop(),
    );
    await Promise.all([origin.close(), this.#workers.close(), ...stopping]);
    this.#savedAt = -Infinity;
    await this.#save().catch(() => undefined);
    await cache.close();
    this.requestLog.close();
  }

  #applyCap(): void {
    for (const link of [this.content.downlink, this.#uplink]) link.setCap(this.standing.config?.bytesPerSecond ?? null);
  }

  #hear({ config, isWantedStale, accessTag, touched }: HeartbeatReply): void {
    const { wanted, offline } = this.state;
    if (config) this.#applyCap();
    const version = this.standing.config?.wantedVersion;
    if (isWantedStale || version !== this.#wantedVersion) {
      [wanted.isStale, this.#wantedVersion] = [true, version];
      void this.#loops.following.runSoon();
    }
    offline.doubt(accessTag, touched);
    void this.#loops.doubts.runSoon();
  }

  async #follow(): Promise<void> {
    const { heardAt } = this.standing;
    const { hasChanged, isComplete } = await this.state.wanted.refresh();
    if (isComplete) this.standing.settle('wanted', heardAt);
    this.#prefetcher.review();
    if (hasChanged) void this.heartbeat.sendSoon();
  }

  async #settleDoubts(): Promise<void> {
    const { heardAt } = this.standing;
    await this.offline.settle();
    this.standing.settle('doubts', heardAt);
  }

  async #keep(): Promise<void> {
    const { cache, wanted, offline, resumeLog } = this.state;
    if (await cache.check()) {
      for (const { saved } of [this.standing, wanted, offline]) saved.isDirty = true;
      resumeLog.lines = Infinity;
    }
    this.content.fills.stopDropped();
    await this.#save();
  }

  /** The standing goes last, since its time vouches for the others. */
  async #save(): Promise<void> {
    const { wanted, offline } = this.state;
    if (performance.now() - this.#savedAt > SAVE_MS)
      [this.standing.saved.isDirty, this.#savedAt] = [true, performance.now()];
    const failures: unknown[] = [];
    this.#count();
    for (const { saved } of [offline, wanted, this.standing])
      await saved.flush().catch((error: unknown) => failures.push(error));
    if (failures.length > 0) throw failures[0];
  }

  #count(): void {
    const now = { servedBytes: this.downloads.streams.moved('download'), linkBytes: this.content.downlink.movedBytes };
    for (const name of ['servedBytes', 'linkBytes'] as const)
      this.standing.counters[name] += now[name] - this.#counted[name];
    this.#counted = now;
  }

  #report(): SiteReport {
    const { cache } = this.state;
    const { problem, ...prefetch } = this.#prefetcher.report;
    this.#count();
    return {
      ...this.standing.counters,
      ...prefetch,
      cachedBytes: cache.takenBytes,
      cacheSize: cache.size,
      process: describeProcess(this.settings.tls),
      downloads: this.downloads.streams.size,
      linkBytesPerSecond: this.#linkMeter.read(this.content.downlink.movedBytes, performance.now()),
      problem: this.content.fills.problem ?? problem ?? null,
    };
  }

  /** For an index that is built from a cached file. One that is damaged is dropped, and fetched again when it is next wanted. */
  async #recheck({ id, size, sha256 }: StoredBlob): Promise<void> {
    const { cache } = this.state;
    const entry = cache.peek(sha256);
    const hashing =
      entry?.key === id &&
      entry.isWhole &&
      this.#workers.hash([{ key: id, size, start: 0 }], { principalId: 0, unshaped: true });
    if (hashing && (await hashing.catch(() => undefined))?.sha256 === sha256) return;
    if (hashing) cache.drop(entry);
    throw damaged("the site's copy does not have its SHA-256");
  }
}
