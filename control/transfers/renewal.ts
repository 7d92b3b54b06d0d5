import type { Guarded, Scope } from '../../shared/api/grant-scope.js';
import { type Failure, SluiceError } from '../../shared/errors.js';
import { PROTOCOL } from '../../shared/internal/call.js';
import { isLater, nextMark } from '../../shared/internal/marks.js';
import type { PassIds } from '../../shared/internal/pass.js';
import {
  identify,
  leave,
  type OutageSlots,
  renew,
  type StreamReport,
  type Trust,
  type TrustedSite,
} from '../../shared/internal/renewal.js';
import { findRepositories, visibleRepository } from '../catalog/index.js';
import {
  authenticatePasses,
  barredTransfers,
  CANCELLED_BY_ADMIN,
  publicKeys,
  requireMoving,
  requireRight,
} from '../identity/index.js';
import {
  countServingGateways,
  type GatewayHandler,
  gatewayHandler,
  lastCommit,
  only,
  type Queries,
  readLimits,
  recordRenewal,
} from '../platform/index.js';
import { describeTarget, scopeOf, uploadEnded, type UploadRow } from '../publishing/index.js';

interface Stop {
  id: string;
  failure: Failure;
}

type JudgedStream = Pick<
  StreamReport,
  'id' | 'direction' | 'repository' | 'object' | 'uploadId' | 'artifactId' | 'inspecting'
> & { pass: PassIds };

async function byId<Row extends { id: string }>(query: PromiseLike<Row[]>): Promise<Map<string, Row>> {
  return new Map((await query).map((row) => [row.id, row]));
}

/** A package that comes in one PUT has no name until its manifest has been read. */
function scopeOfPut({ object }: JudgedStream): Scope {
  return object === describeTarget({ kind: 'package' }) ? 'anywhere' : { kind: 'asset', key: object };
}

/** The running streams that would be refused if they began now. Expiry and the deletion of an artifact cut none. */
export async function refusedStreams(sql: Queries, streams: readonly JudgedStream[]): Promise<Stop[]> {
  if (streams.length === 0) return [];
  const distinct = (pick: (stream: JudgedStream) => string | undefined): string[] => [
    ...new Set(streams.flatMap((stream) => pick(stream) ?? [])),
  ];
  const [callerOf, repositories, uploads, artifacts] = await Promise.all([
    authenticatePasses(
      sql,
      streams.map((stream) => stream.pass),
      await publicKeys(sql),
      'running',
    ),
    findRepositories(
      sql,
      distinct((stream) => stream.repository),
    ),
    byId(sql<(UploadRow & { ended: boolean })[]>`
      select id, target, state, failure, ended from uploads where id = any(${distinct((stream) => stream.uploadId)}::uuid[])`),
    byId(sql<(Guarded & { id: string; status: string | null })[]>`
      select id, status, case when path is null then 'package' else 'asset' end as kind, guard_key as key
      from artifacts where id = any(${distinct((stream) => stream.artifactId)}::uuid[])`),
  ]);

  function check(stream: JudgedStream): void {
    const caller = callerOf(stream.pass);
    requireMoving(caller);
    const repository = visibleRepository(caller, stream.repository, repositories);
    if (stream.direction === 'upload') {
      const upload = uploads.get(stream.uploadId ?? '');
      if (upload?.ended && upload.state !== 'available') throw uploadEnded(upload);
      requireRight(caller, repository, 'upload', upload ? scopeOf(upload.target) : scopeOfPut(stream));
      return;
    }
    const artifact = artifacts.get(stream.artifactId ?? '');
    requireRight(caller, repository, 'read', artifact ?? 'anywhere');
    if (artifact?.status !== 'quarantined') return;
    if (!stream.inspecting) throw new SluiceError('quarantined', 'The artifact was quarantined.');
    requireRight(caller, repository, 'promote', artifact);
  }

  return streams.flatMap((stream) => {
    try {
      check(stream);
      return [];
    } catch (error) {
      if (!(error instanceof SluiceError)) throw error;
      return { id: stream.id, failure: error.toFailure() };
    }
  });
}

/** Every gateway hears of every cancelled request, since its client may try again at any of them. */
export async function streamsToStop(sql: Queries, streams: readonly StreamReport[]): Promise<Stop[]> {
  const [refused, cancelled] = await Promise.all([
    refusedStreams(sql, streams),
    sql<{ id: string }[]>`select id from cut_streams`,
  ]);
  return [...refused, ...cancelled.map(({ id }) => ({ id, failure: CANCELLED_BY_ADMIN }))];
}

export async function keysGivenUp(sql: Queries, writing: Readonly<Record<string, number>>): Promise<string[]> {
  // A key with no bytes yet may not have its row yet either.
  const begun = Object.entries(writing).flatMap(([key, bytes]) => (bytes > 0 ? key : []));
  if (begun.length === 0) return [];
  const kept = await byId(
    sql<
      { id: string }[]
    >`select key as id from segments where key = any(${begun}::uuid[]) and state not in ('deleting', 'kept')`,
  );
  return begun.filter((key) => !kept.has(key));
}

/** The version is read first, so the lists are never older than it says. */
export async function trustIfChanged(sql: Queries, known: number | undefined): Promise<Trust | undefined> {
  const { version } = only(await sql<{ version: number }[]>`select trust_version as version from installation`);
  return version === known
    ? undefined
    : { version, publicKeys: await publicKeys(sql), ...(await barredTransfers(sql)) };
}

function trustedSites(sql: Queries): Promise<TrustedSite[]> {
  return sql<TrustedSite[]>`
    select name, url, networks, (
      select coalesce(json_agg(json_build_object('hash', encode(secret_hash, 'hex'), 'expiresAt', extract(epoch from expires_at) * 1000)), '[]')
      from api_keys where principal_id = s.id) as keys
    from sites s order by name`;
}

async function outageSlots(sql: Queries): Promise<OutageSlots> {
  const [limits, gateways] = await Promise.all([readLimits(sql), countServingGateways(sql)]);
  return { total: limits.maxDownloads, perPrincipal: limits.maxDownloadsPerPrincipal, gateways: Math.max(1, gateways) };
}

async function forgetGateway(sql: Queries, id: string): Promise<void> {
  await sql`with slots as (delete from slot_reports where gateway_id = ${id}) delete from gateways where id = ${id}`;
}

export function renewalHandlers(installation: string): GatewayHandler[] {
  return [
    gatewayHandler(identify, () => Promise.resolve({ installation, protocol: PROTOCOL }), { evenIfBehind: true }),

    // Other sessions can see a commit that no standby has, so only one that this process saw acknowledged is a mark.
    gatewayHandler(nextMark, async ({ newest, insist }, database) => {
      const { guard } = database;
      const last = await lastCommit(database.leases);
      if (!isLater(last, newest)) return { hasUnmarkedCommits: false };
      if (insist && isLater(last, guard.ownMark)) await database.change('nextMark', () => Promise.resolve());
      const mark = guard.ownMark && isLater(guard.ownMark, newest) ? guard.ownMark : undefined;
      return { mark, hasUnmarkedCommits: isLater(last, mark) };
    }),

    gatewayHandler(renew, async (renewal, { leases }) => {
      await recordRenewal(leases, renewal);
      const trust = await trustIfChanged(leases, renewal.trustVersion);
      return {
        stop: await streamsToStop(leases, renewal.report.streams),
        givenUp: await keysGivenUp(leases, renewal.writing),
        outageSlots: await outageSlots(leases),
        trust: trust && { ...trust, sites: await trustedSites(leases) },
      };
    }),

    gatewayHandler(leave, async ({ gateway }, { leases }) => {
      await forgetGateway(leases, gateway);
      return {};
    }),
  ];
}
