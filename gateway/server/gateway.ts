import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { inBothDirections } from '../../shared/internal/budget.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import { checkCredentials } from '../../shared/internal/credentials.js';
import { type Deferred, type Located, lookup, type Question } from '../../shared/internal/lookup.js';
import { trackDownloads } from '../../shared/internal/resumes.js';
import {
  beginWrites,
  type KeyRegistration,
  type Commit,
  commitWrites,
  type Publication,
  type Reservation,
  type WriteRequest,
} from '../../shared/internal/writes.js';
import type { Logger } from '../../shared/node/log.js';
import { describeProcess } from '../../shared/node/process-report.js';
import type { GatewaySettings } from '../../shared/node/settings.js';
import { BlobCache } from '../../shared/node/store/cache.js';
import type { Store } from '../../shared/node/store/store.js';
import { StoreWatch } from '../../shared/node/store/watch.js';
import { IncrementalHashes } from '../blobs/incremental-hash.js';
import { IndexBuilder } from '../blobs/indexes.js';
import { type CheckedBlob, openBlob, type OpenOptions } from '../blobs/open.js';
import { CheckedSpans } from '../blobs/spans.js';
import { Sweeper } from '../blobs/sweeper.js';
import { Verifier } from '../blobs/verifier.js';
import { Batcher } from '../cluster/batcher.js';
import type { ControlClient } from '../cluster/client.js';
import { Heartbeat } from '../cluster/heartbeat.js';
import { MarkWriter } from '../cluster/mark-writer.js';
import { WRITE_DEADLINE_MS } from '../cluster/outage.js';
import { Locator } from '../downloads/locator.js';
import { ResumeGuard } from '../downloads/resumes.js';
import type { Sendfile } from '../downloads/sendfile.js';
import { Guards } from '../guards/guards.js';
import { PublicTurns } from '../guards/public-turns.js';
import type { Exchange } from '../http/exchange.js';
import { Metrics } from '../metrics/metrics.js';
import { Shaper } from '../shaping/shaper.js';
import { Admission } from '../streams/admission.js';
import type { SocketQueues } from '../streams/socket-queues.js';
import type { Stream } from '../streams/stream.js';
import { Streams } from '../streams/streams.js';
import { TrafficReporter } from '../streams/traffic-reporter.js';
import { BlockBuffers, BufferPool } from '../workers/buffers.js';
import { Workers } from '../workers/workers.js';
import { Forwarder } from './forward.js';
import { KnownSites } from './known-sites.js';
import { RequestLog } from './request-log.js';
import type { Service } from './server.js';

/** A batch of writes is one transaction under the write lock, so it is kept short. */
const WRITE_BATCH_WEIGHT = 64;
/** Control publishes packages one after another, and files side by side. */
const PACKAGE_WEIGHT = 3;
/** Halving took GETs over 10,000 paths from 9,200 a second to 11,700. A smaller batch costs control more than it gains. */
const LOOKUPS_UNHALVED = 12;
const CHECK_DEADLINE_MS = 2000;

/** Puts together the parts that all requests share. Everything outside this folder names only the parts that it uses. */
export class Gateway implements Service {
  readonly id = randomUUID();
  readonly buffers = new BufferPool();
  readonly blockBuffers = new BlockBuffers();
  readonly cache: BlobCache;
  readonly spans: CheckedSpans;
  readonly verifier: Verifier;
  readonly indexes: IndexBuilder;
  readonly storeWatch: StoreWatch;
  readonly incrementalHashes: IncrementalHashes;
  readonly shaper: Shaper;
  readonly workers: Workers;
  readonly heartbeat: Heartbeat;
  readonly sweeper: Sweeper;
  readonly admission: Admission;
  readonly streams: Streams;
  readonly trafficReporter: TrafficReporter;
  readonly locator: Locator;
  readonly resumes: ResumeGuard;
  readonly begins: Batcher<WriteRequest & { registration: KeyRegistration }, Reservation>;
  readonly commits: Batcher<Commit, Publication>;
  readonly guards: Guards;
  readonly publicTurns = new PublicTurns();
  readonly requestLog: RequestLog;
  readonly metrics: Metrics;
  readonly markWriter: MarkWriter;
  readonly forwarder: Forwarder;
  readonly sites: KnownSites;
  draining = false;
  /** Known once it listens. */
  url = '';

  constructor(
    readonly settings: GatewaySettings,
    readonly control: ControlClient,
    readonly store: Store,
    readonly sendfile: Sendfile | undefined,
    readonly queues: SocketQueues,
    readonly log: Logger,
  ) {
    this.cache = new BlobCache(store);
    this.storeWatch = new StoreWatch(store, log);
    this.shaper = new Shaper(this.id, control, log);
    this.workers = new Workers(store.location, this.shaper, (err) => log.error({ err }, 'a worker thread failed'));
    const { cache, storeWatch, workers } = this;
    this.spans = new CheckedSpans(cache, workers);
    this.verifier = new Verifier({ store, storeWatch, cache, workers, control, log });
    this.indexes = new IndexBuilder({ store, storeWatch, cache, workers, log }, this.verifier);
    this.incrementalHashes = new IncrementalHashes(store, this.workers);
    this.admission = new Admission(control, this.id, () => this.heartbeat.outageSlots, log);
    this.guards = new Guards(
      (batch) => control.post(checkCredentials, batch, CHECK_DEADLINE_MS),
      settings.trustedProxies,
    );
    const { shaper } = this;
    const openStreams = (): readonly Stream[] => this.streams.open;
    this.metrics = new Metrics(this.id, { storeWatch, unproven: this.guards.unproven, shaper, openStreams });
    this.trafficReporter = new TrafficReporter({
      gatewayId: this.id,
      control,
      scheduler: shaper.scheduler,
      queues,
      openStreams,
      log,
    });
    this.streams = new Streams(this.admission, this.metrics.traffic, this.trafficReporter);
    this.heartbeat = new Heartbeat({
      gatewayId: this.id,
      control,
      store,
      storeWatch: this.storeWatch,
      streams: this.streams,
      describe: () => ({
        name: `${hostname()} ${this.url} pid ${process.pid}`,
        draining: this.draining,
        process: describeProcess(settings.tls, settings.clientIdentity),
        controls: settings.controlUrls.length,
        heldTo: inBothDirections((direction) => shaper.heldToRate(direction)),
      }),
      outageGraceMs: settings.outageGraceMs,
      log,
    });
    this.markWriter = new MarkWriter(control, store, storeWatch, log);
    this.sweeper = new Sweeper(control, store, this.storeWatch, this.heartbeat, this.id, log);
    this.requestLog = new RequestLog(log);
    const ownerOf = ({ credential }: { credential: string }): string => this.guards.batchOwnerOf(credential);
    const lookups = new Batcher<Question, Located | Deferred>(
      (batch) => {
        const answers = control.postOnChannel(lookup, batch);
        this.requestLog.flush();
        return answers;
      },
      { ownerOf, halvedAbove: LOOKUPS_UNHALVED },
    );
    this.locator = new Locator(lookups, control, this.heartbeat);
    this.resumes = new ResumeGuard(
      (batch) => control.postOnChannel(trackDownloads, batch),
      log,
      () => this.heartbeat.isCutOff,
    );
    this.sites = new KnownSites(this.heartbeat);
    this.forwarder = new Forwarder(control, this.guards, settings);
    this.begins = new Batcher((batch) => control.post(beginWrites, batch, WRITE_DEADLINE_MS), {
      ownerOf: ({ client }) => ownerOf(client),
      maxWeight: WRITE_BATCH_WEIGHT,
    });
    this.commits = new Batcher((batch) => control.post(commitWrites, batch, WRITE_DEADLINE_MS), {
      ownerOf: ({ client }) => ownerOf(client),
      extraWeightOf: ({ content }) => (content.name.kind === 'package' ? PACKAGE_WEIGHT : 0),
      maxWeight: WRITE_BATCH_WEIGHT,
    });
  }

  readonly open = (blob: StoredBlob, options: OpenOptions): CheckedBlob => openBlob(this, blob, options);

  identify(exchange: Exchange): Promise<void> | undefined {
    return this.sites.identify(exchange);
  }

  ended(exchange: Exchange): void {
    if (exchange.req.method === 'PUT' && exchange.reason?.startsWith('store_')) this.storeWatch.suspect();
    this.metrics.countRequest(exchange);
  }

  async close(): Promise<void> {
    this.incrementalHashes.stop();
    await Promise.all([this.sweeper.stop(), this.storeWatch.stop(), this.admission.stop(), this.workers.close()]);
    await this.markWriter.stop();
    await Promise.all([this.heartbeat.stop(), this.shaper.stop(), this.trafficReporter.stop()]);
    await this.control.close();
    this.metrics.stop();
    this.requestLog.close();
  }
}
