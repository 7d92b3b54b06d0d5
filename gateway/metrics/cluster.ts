import { Counter, Gauge, Registry } from 'prom-client';
import type { JobState } from '../../shared/api/jobs.js';
import type { Figures } from '../../shared/internal/figures.js';
import type { SiteCounters, SiteReport } from '../../shared/internal/sites.js';
import { UNKNOWN_FREE_BYTES } from '../../shared/limits.js';
import { KINDS_OF_TRAFFIC } from './traffic.js';

type Labels = Record<string, string>;

/** With no series it shows no value, where a plain gauge would show zero. */
function gauge(name: string, help: string, series: number | [Labels, number][]): Gauge {
  const values = typeof series === 'number' ? [[{}, series] as const] : series;
  const metric = new Gauge({ name, help, labelNames: Object.keys(values[0]?.[0] ?? {}), registers: [] });
  metric.remove({});
  for (const [labels, value] of values) metric.set(labels, value);
  return metric;
}

function each(label: string, values: Record<string, number>): [Labels, number][] {
  return Object.entries(values).map(([name, value]) => [{ [label]: name }, value]);
}

function siteMetrics(sites: Figures['sites']): (Gauge | Counter)[] {
  const series = (read: (report: SiteReport) => number): [Labels, number][] =>
    sites.flatMap(({ name, report }): [Labels, number][] => (report ? [[{ site: name }, read(report)]] : []));
  function counter(name: string, help: string, field: Exclude<keyof SiteCounters, 'countedSince'>): Counter {
    const metric = new Counter({ name, help, labelNames: ['site'], registers: [] });
    for (const [labels, value] of series((report) => report[field])) metric.inc(labels, value);
    return metric;
  }
  return [
    gauge(
      'sluice_site_up',
      "Whether a site's gateway is reporting.",
      sites.map(({ name, isUp }) => [{ site: name }, Number(isUp)]),
    ),
    gauge(
      'sluice_site_problem',
      'Whether a site has trouble with its cache or a prefetch.',
      series(({ problem }) => Number(problem !== null)),
    ),
    gauge(
      'sluice_site_lag_seconds',
      'How long the oldest artifact that a site has yet to prefetch has waited.',
      series(({ lagSeconds }) => lagSeconds),
    ),
    gauge(
      'sluice_site_pending_bytes',
      'What a site has yet to prefetch.',
      series(({ pendingBytes }) => pendingBytes),
    ),
    gauge(
      'sluice_site_cached_bytes',
      "The room that is taken in a site's cache.",
      series(({ cachedBytes }) => cachedBytes),
    ),
    gauge(
      'sluice_site_cache_size_bytes',
      "The size of a site's cache.",
      series(({ cacheSize }) => cacheSize),
    ),
    counter('sluice_site_hits_total', 'Downloads at a site that needed no fetch of their own.', 'hits'),
    counter('sluice_site_misses_total', 'Downloads at a site that began a fetch.', 'misses'),
    counter('sluice_site_served_bytes_total', "Objects' bytes that a site has sent to its clients.", 'servedBytes'),
    counter('sluice_site_link_bytes_total', "Objects' bytes that a site has fetched over its link.", 'linkBytes'),
  ];
}

/** The same from every gateway. */
export function clusterMetrics(figures: Figures): Registry {
  const { usedBytes, reservedBytes, freeBytes, gateways, bytesPerSecond, queued, replication } = figures;
  const jobs = (field: 'count' | 'oldestSeconds', ...states: JobState[]): [Labels, number][] =>
    states.map((state) => [{ state }, figures.jobs.find((row) => row.state === state)?.[field] ?? 0]);
  const gauges = [
    ...siteMetrics(figures.sites),
    gauge('sluice_cluster_used_bytes', "Bytes that count against repositories' quotas.", usedBytes),
    gauge('sluice_cluster_reserved_bytes', 'Space held for unfinished uploads.', reservedBytes),
    gauge('sluice_cluster_damaged_blobs', 'Blobs in use whose bytes have been found damaged.', figures.damagedBlobs),
    gauge(
      'sluice_cluster_kept_bytes',
      'Objects that may hold an upload which the database has lost.',
      figures.keptBytes,
    ),
    gauge(
      'sluice_cluster_unremovable_objects',
      'Objects that the store refuses to remove.',
      figures.unremovableObjects,
    ),
    gauge('sluice_cluster_failing_webhooks', 'Webhooks that an event is holding up.', figures.failingWebhooks),
    gauge(
      'sluice_cluster_free_bytes',
      'Free space on the store.',
      freeBytes === null || freeBytes === UNKNOWN_FREE_BYTES ? [] : freeBytes,
    ),
    gauge(
      'sluice_cluster_standbys',
      "The database's standbys: synchronous ones that are attached and needed, and all that are streaming.",
      replication
        ? each('state', {
            attached: replication.standbys,
            needed: replication.standbysNeeded,
            streaming: replication.streaming,
          })
        : [],
    ),
    gauge(
      'sluice_cluster_replication_lag_bytes',
      'How far the slowest standby is behind.',
      replication?.lagBytes ?? [],
    ),
    gauge(
      'sluice_cluster_backup_age_seconds',
      'Time since the last complete backup began.',
      figures.backupAgeSeconds ?? [],
    ),
    gauge(
      'sluice_cluster_controls',
      'Controls that are running, and that gateways expect.',
      each('state', figures.controls),
    ),
    gauge(
      'sluice_cluster_certificate_expiry_time_seconds',
      "When the first of the roles' certificates expires, in Unix time.",
      figures.certificateExpiresAt === undefined ? [] : figures.certificateExpiresAt / 1000,
    ),
    gauge('sluice_cluster_gateways', 'Gateways that control knows of.', each('state', gateways)),
    gauge('sluice_cluster_bytes_per_second', 'The rate of all gateways together.', each('direction', bytesPerSecond)),
    gauge(
      'sluice_cluster_queued_transfers',
      'Transfers and upload sessions that wait for a slot.',
      KINDS_OF_TRAFFIC.map((kind) => [
        kind,
        queued.find((row) => row.direction === kind.direction && row.class === kind.class)?.count ?? 0,
      ]),
    ),
    gauge('sluice_cluster_jobs', 'Background jobs.', jobs('count', 'queued', 'running', 'failed')),
    gauge(
      'sluice_cluster_oldest_job_age_seconds',
      'Time since the oldest unfinished job was created; 0 with none.',
      jobs('oldestSeconds', 'queued', 'running'),
    ),
  ];
  const registry = new Registry();
  for (const metric of gauges) registry.registerMetric(metric);
  return registry;
}
