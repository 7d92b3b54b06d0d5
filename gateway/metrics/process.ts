import { counter, Durations, type Family, gauge, histogram } from './families.js';

const PROBE_MS = 100;

/** The event loop's delay is a histogram, not percentiles since the last scrape, so scrapers do not disturb each other. */
export class ProcessMetrics {
  readonly #delay = new Durations();
  readonly #probe: NodeJS.Timeout;

  constructor() {
    let last = performance.now();
    this.#probe = setInterval(() => {
      const now = performance.now();
      this.#delay.observe(Math.max(0, now - last - PROBE_MS));
      last = now;
    }, PROBE_MS).unref();
  }

  stop(): void {
    clearInterval(this.#probe);
  }

  families(): Family[] {
    const { user, system } = process.cpuUsage();
    const { rss, heapUsed } = process.memoryUsage();
    return [
      histogram('sluice_event_loop_delay_seconds', 'How late a timer ran, sampled ten times a second.', [
        [{}, this.#delay],
      ]),
      counter('process_cpu_seconds_total', 'User and system CPU time, of all threads.', (user + system) / 1e6),
      gauge('process_resident_memory_bytes', 'Resident memory.', rss),
      gauge('nodejs_heap_size_used_bytes', "The main thread's JavaScript heap in use.", heapUsed),
      gauge('process_start_time_seconds', 'When the process started, in Unix time.', performance.timeOrigin / 1000),
    ];
  }
}
