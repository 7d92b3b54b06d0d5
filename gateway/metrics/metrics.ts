import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import { type ErrorCode, ERRORS } from '../../shared/errors.js';
import type { Figures } from '../../shared/internal/figures.js';
import type { StoreWatch } from '../../shared/node/store/watch.js';
import type { UnprovenConnections } from '../guards/unproven.js';
import type { Exchange } from '../http/exchange.js';
import type { Shaper } from '../shaping/shaper.js';
import type { Stream } from '../streams/stream.js';
import { clusterMetrics } from './cluster.js';
import { DURATION_BUCKETS, TrafficMetrics } from './traffic.js';

/** Sluice works as it should, and tells the client to come back or to make room. */
const REFUSALS: readonly ErrorCode[] = ['busy', 'rate_limited', 'capacity_exceeded'];
const PROBE_MS = 100;

/** What a scrape looks at, beside what has been counted. */
export interface MetricSources {
  storeWatch: StoreWatch;
  unproven: UnprovenConnections;
  shaper: Shaper;
  openStreams: () => readonly Stream[];
}

/** A gateway's own metrics. All labels come from fixed lists, so no client can add a series. */
export class Metrics {
  readonly #registry = new Registry();
  readonly traffic: TrafficMetrics;
  readonly #durations = new Histogram({
    name: 'sluice_request_duration_seconds',
    help: "Time from a request's headers to its answer's.",
    labelNames: ['operation'],
    buckets: DURATION_BUCKETS,
    registers: [this.#registry],
  });
  readonly #refusals = this.#byReason('sluice_refusals_total', 'Requests refused for lack of a slot, budget or space.');
  readonly #errors = this.#byReason('sluice_errors_total', 'Requests that ended in any other error.');
  readonly #probe = this.#probeEventLoop();

  constructor(gatewayId: string, { storeWatch, unproven, shaper, openStreams }: MetricSources) {
    this.#registry.setDefaultLabels({ gateway: gatewayId });
    this.traffic = new TrafficMetrics(this.#registry, shaper, openStreams);
    this.#gauge('sluice_store_up', 'Whether the store answered with its stamp just now, and takes writes.', () =>
      Number(storeWatch.state === 'writable'),
    );
    this.#gauge('sluice_store_read_only', 'Whether the store refuses writes.', () =>
      Number(storeWatch.state === 'read-only'),
    );
    this.#gauge('sluice_unproven_connections', 'Connections that have shown no good credential.', () => unproven.size);
    this.#counter(
      'sluice_evicted_connections_total',
      'Unproven connections that were closed to make room.',
      () => unproven.evicted,
    );
    // prom-client's default metrics have these four too, but start observers that cannot be stopped.
    this.#counter('process_cpu_seconds_total', 'User and system CPU time, of all threads.', () => {
      const { user, system } = process.cpuUsage();
      return (user + system) / 1e6;
    });
    this.#gauge('process_resident_memory_bytes', 'Resident memory.', () => process.memoryUsage.rss());
    this.#gauge(
      'nodejs_heap_size_used_bytes',
      "The main thread's JavaScript heap in use.",
      () => process.memoryUsage().heapUsed,
    );
    this.#gauge(
      'process_start_time_seconds',
      'When the process started, in Unix time.',
      () => performance.timeOrigin / 1000,
    );
  }

  get contentType(): string {
    return this.#registry.contentType;
  }

  countRequest({ operation, startedAt, answeredAt, reason }: Exchange): void {
    if (answeredAt !== undefined) this.#durations.observe({ operation }, (answeredAt - startedAt) / 1000);
    if (reason === undefined) return;
    const [code] = ERRORS[reason];
    (REFUSALS.includes(code) ? this.#refusals : this.#errors).inc({ code, reason });
  }

  /** This gateway's metrics, then the whole installation's, then those of the control that gave the figures. */
  async render(figures: Figures): Promise<string> {
    const own = await this.#registry.metrics();
    return [own, await clusterMetrics(figures).metrics(), figures.controlMetrics].join('\n');
  }

  stop(): void {
    clearInterval(this.#probe);
  }

  #byReason(name: string, help: string): Counter<'code' | 'reason'> {
    return new Counter({ name, help, labelNames: ['code', 'reason'], registers: [this.#registry] });
  }

  #gauge(name: string, help: string, read: () => number): void {
    new Gauge({
      name,
      help,
      registers: [this.#registry],
      collect() {
        this.set(read());
      },
    });
  }

  #counter(name: string, help: string, read: () => number): void {
    new Counter({
      name,
      help,
      registers: [this.#registry],
      collect() {
        this.reset();
        this.inc(read());
      },
    });
  }

  /** The delay is a histogram, not percentiles since the last scrape, so scrapers do not disturb each other. */
  #probeEventLoop(): NodeJS.Timeout {
    const delay = new Histogram({
      name: 'sluice_event_loop_delay_seconds',
      help: 'How late a timer ran, sampled ten times a second.',
      buckets: DURATION_BUCKETS,
      registers: [this.#registry],
    });
    let last = performance.now();
    return setInterval(() => {
      const now = performance.now();
      delay.observe(Math.max(0, now - last - PROBE_MS) / 1000);
      last = now;
    }, PROBE_MS).unref();
  }
}
