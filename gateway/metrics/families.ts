import { AggregatorRegistry } from 'prom-client';

export type Labels = Record<string, string>;

interface Sample {
  labels: Labels;
  value: number;
  metricName?: string;
}

/** A metric as prom-client's plain data. */
export interface Family {
  name: string;
  help: string;
  type: 'counter' | 'gauge' | 'histogram';
  values: Sample[];
}

const BOUNDS = [0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, Infinity];

/** One series of a histogram in seconds. prom-client's own checks and hashes its labels at every observation. */
export class Durations {
  readonly #counts = new Float64Array(BOUNDS.length);
  #sum = 0;

  observe(ms: number): void {
    const seconds = ms / 1000;
    let index = 0;
    while (seconds > (BOUNDS[index] ?? Infinity)) index++;
    this.#counts[index] = (this.#counts[index] ?? 0) + 1;
    this.#sum += seconds;
  }

  samples(name: string, labels: Labels): Sample[] {
    let count = 0;
    const buckets = BOUNDS.map((bound, index) => ({
      metricName: `${name}_bucket`,
      labels: { ...labels, le: bound === Infinity ? '+Inf' : String(bound) },
      value: (count += this.#counts[index] ?? 0),
    }));
    return [
      ...buckets,
      { metricName: `${name}_sum`, labels, value: this.#sum },
      { metricName: `${name}_count`, labels, value: count },
    ];
  }
}

type Series = number | [Labels, number][];

function samplesOf(series: Series): Sample[] {
  if (typeof series === 'number') return [{ labels: {}, value: series }];
  return series.map(([labels, value]) => ({ labels, value }));
}

export function counter(name: string, help: string, series: Series): Family {
  return { name, help, type: 'counter', values: samplesOf(series) };
}

export function gauge(name: string, help: string, series: Series): Family {
  return { name, help, type: 'gauge', values: samplesOf(series) };
}

export function histogram(name: string, help: string, series: [Labels, Durations][]): Family {
  const values = series.flatMap(([labels, durations]) => durations.samples(name, labels));
  return { name, help, type: 'histogram', values };
}

export function labelled(families: Family[], labels: Labels): Family[] {
  return families.map((family) => ({
    ...family,
    values: family.values.map((sample) => ({ ...sample, labels: { ...labels, ...sample.labels } })),
  }));
}

export async function render(families: Family[]): Promise<{ contentType: string; text: string }> {
  const registry = AggregatorRegistry.aggregate([families.map((family) => ({ ...family, aggregator: 'first' }))]);
  return { contentType: registry.contentType, text: await registry.metrics() };
}
