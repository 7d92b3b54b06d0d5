import { SluiceError } from '../../shared/errors.js';
import { type Figures, readFigures } from '../../shared/internal/figures.js';
import type { Direction } from '../../shared/traffic.js';
import { authenticate } from '../identity/index.js';
import { type GatewayHandler, gatewayHandler, only, type Queries, readControls } from '../platform/index.js';
import { readSiteSummaries } from '../sites/index.js';
import { readGateways } from '../transfers/index.js';

export async function figuresOf(sql: Queries): Promise<Omit<Figures, 'controlMetrics'>> {
  const [space, controls, gateways, sites, queued, jobs] = await Promise.all([
    sql<
      Omit<
        Figures,
        | 'freeBytes'
        | 'replication'
        | 'controls'
        | 'certificateExpiresAt'
        | 'gateways'
        | 'bytesPerSecond'
        | 'queued'
        | 'jobs'
        | 'sites'
        | 'controlMetrics'
      >[]
    >`
      select reserved_bytes, (select coalesce(sum(used_bytes), 0) from repositories)::bigint as used_bytes,
        (select count(*) from blobs b where damaged_at is not null
          and exists (select from artifacts where blob_id = b.id and deleted_at is null)) as damaged_blobs,
        (select count(*) from segments where state = 'deleting' and removal_failure is not null) as unremovable_objects,
        (select coalesce(sum(size), 0) from segments where state = 'kept')::bigint as kept_bytes,
        (select count(*) from webhooks where enabled and failing_event is not null) as failing_webhooks,
        (select extract(epoch from now() - max(started_at))::float8 from backups where state = 'complete' and not removed) as backup_age_seconds
      from installation`.then(only),
    readControls(sql),
    readGateways(sql),
    readSiteSummaries(sql),
    sql<Figures['queued']>`
      select direction, class, count(*) from claimants where state = 'queued' group by direction, class`,
    sql<Figures['jobs']>`
      select state, count(*), extract(epoch from clock_timestamp() - min(created_at))::float8 as oldest_seconds
      from jobs where state in ('queued', 'running', 'failed')
        -- A change of the catalog that was refused is for its owner to mend, and alerts no admin.
        and not (state = 'failed' and worker = 'control' and failure ->> 'reason' <> 'unexpected')
      group by state`,
  ]);
  const up = gateways.filter(({ silent }) => !silent);
  const rate = (direction: Direction): number =>
    up.reduce((sum, { report }) => sum + report.bytesPerSecond[direction], 0);
  const controlsUp = controls.filter(({ silent }) => !silent);
  const ends = [
    ...controlsUp.map(({ report }) => report),
    ...[...up, ...sites.filter(({ state }) => state === 'up')].map(({ report }) => report?.process),
  ].flatMap((process) => process?.certificateExpiresAt ?? []);
  return {
    ...space,
    controls: { up: controlsUp.length, expected: Math.max(0, ...up.map(({ report }) => report.controls ?? 0)) },
    certificateExpiresAt: ends.length > 0 ? Math.min(...ends) : undefined,
    freeBytes: up.length === 0 ? null : Math.min(...up.map(({ freeBytes }) => freeBytes)),
    gateways: { up: up.length, silent: gateways.length - up.length },
    bytesPerSecond: { download: rate('download'), upload: rate('upload') },
    queued,
    jobs,
    sites: sites.flatMap(({ name, state, report }) =>
      state === 'revoked' ? [] : { name, isUp: state === 'up', report },
    ),
  };
}

export const figuresHandler: GatewayHandler = gatewayHandler(
  readFigures,
  async ({ credential }, { reads, primary, metrics }) => {
    const caller = await authenticate(reads, credential);
    if (caller.transfer || caller.keyKind === 'site')
      throw new SluiceError('permission_missing', "Metrics need an API key, not a transfer token or a site's key.");
    return {
      principal: caller.name,
      figures: { ...(await figuresOf(reads)), replication: primary, controlMetrics: await metrics.metrics() },
    };
  },
);
