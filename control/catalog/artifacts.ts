import type { PendingQuery, Row } from 'postgres';
import type { Artifact, AssetArtifact, PackageArtifact, Status } from '../../shared/api/catalog.js';
import { Id, type Page } from '../../shared/api/fields.js';
import { objectOf } from '../../shared/api/grant-scope.js';
import type { ListedArtifact } from '../../shared/api/search.js';
import { SluiceError } from '../../shared/errors.js';
import { type Conditions, contentTag, failedCondition } from '../../shared/etags.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import { MiB } from '../../shared/limits.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { type Actor, type Change, pageFrom, type Queries, type Transaction } from '../platform/index.js';
import { isCorrupt } from './package-checks.js';

interface PublishedRow {
  id: string;
  repositoryId: number;
  repository: string;
  principalId: number | null;
  position: number;
  status: Status | null;
  statusReason?: string | null | undefined;
  flagged?: boolean | undefined;
  labels: string[];
  createdAt: Date;
  blobId: string;
  damaged: boolean;
  corrupt?: boolean | undefined;
  size: number;
  sha256: string;
  layout: StoredBlob['layout'];
  /** Where it was found by a name that has moved: that name's date. */
  modified?: number | null;
}

export interface AssetRow extends PublishedRow {
  kind: 'asset';
  path: string;
  revision: number;
  lineage: string;
}

export interface VersionRow extends PublishedRow {
  kind: 'package';
  packageId: number;
  group: string;
  name: string;
  version: string;
  versionKey: string;
}

export type ArtifactRow = AssetRow | VersionRow;

/** Begins a query for `ArtifactRow`s. The artifact is `a`; unless `which` says otherwise, deleted ones are left out. */
export function selectArtifacts(sql: Queries, which = sql`a.deleted_at is null`): PendingQuery<Row[]> {
  return sql`
    select a.id, a.repository_id, r.name as repository, a.principal_id, a.created_at, a.deleted_at,
      a.position, a.status, a.status_reason, a.flag is not null as flagged, a.labels, a.lineage,
      a.blob_id, b.size, b.sha256, b.layout, b.damaged_at is not null as damaged, ${isCorrupt(sql)} as corrupt,
      case when a.path is null then 'package' else 'asset' end as kind,
      a.path, a.revision, a.package_id, a.package_group as group, a.name, a.version, a.version_key
    from artifacts a
      join blobs b on b.id = a.blob_id and ${which}
      join repositories r on r.id = a.repository_id`;
}

function showPublished(row: PublishedRow): Omit<AssetArtifact, 'kind' | 'path' | 'revision'> {
  const { id, repository, sha256, status, statusReason, flagged, labels } = row;
  const marks = {
    ...(status && { status }),
    ...(statusReason && { statusReason }),
    ...(flagged && { flagged }),
    ...(labels.length > 0 && { labels }),
  };
  return { id, repository, size: String(row.size), sha256, createdAt: row.createdAt.toISOString(), ...marks };
}

export function nameOfRow(row: ArtifactRow): string {
  return row.kind === 'asset' ? `Revision ${row.revision} of ${JSON.stringify(row.path)}` : formatIdentity(row);
}

export function showAsset(row: AssetRow): AssetArtifact {
  return { ...showPublished(row), kind: 'asset', path: row.path, revision: row.revision };
}

export function showVersion(row: VersionRow): PackageArtifact {
  const { group, name, version, corrupt } = row;
  return { ...showPublished(row), kind: 'package', group, name, version, ...(corrupt && { corrupt }) };
}

export function showArtifact(row: ArtifactRow): Artifact {
  return row.kind === 'asset' ? showAsset(row) : showVersion(row);
}

export function blobOf({ blobId, size, sha256, layout }: ArtifactRow): StoredBlob {
  return { id: blobId, size, sha256, layout };
}

export async function findArtifact(sql: Queries, repositoryId: number, id: string): Promise<ArtifactRow | undefined> {
  if (!Id.safeParse(id).success) return undefined;
  const [row] = await sql<
    ArtifactRow[]
  >`${selectArtifacts(sql)} where a.id = ${id} and a.repository_id = ${repositoryId}`;
  return row;
}

/** What is known of new bytes. Before they arrive, that may be nothing. */
export interface Fingerprint {
  size?: number | undefined;
  sha256?: string | undefined;
}

export function couldBe(row: ArtifactRow, { size = row.size, sha256 = row.sha256 }: Fingerprint): boolean {
  return size === row.size && sha256 === row.sha256;
}

export function artifactChange(
  actor: Actor,
  type: Change['type'],
  repository: { id: number; name: string },
  artifact: Artifact,
  extra: object = {},
): Change {
  const object = artifact.kind === 'asset' ? artifact.path : formatIdentity(artifact);
  return {
    actor,
    type,
    object,
    repository,
    artifactId: artifact.id,
    guard: objectOf(artifact),
    data: { ...artifact, ...extra },
  };
}

/** A page ends early once its artifacts' labels have this many bytes. */
const PAGE_LABEL_BYTES = MiB;

/** Set on the row that follows a page that its labels have filled. */
export interface PageRow {
  isBeyondPage?: boolean | undefined;
}

/** Runs the ordered query of a page of artifacts, for `pageOfArtifacts`. */
export function readArtifactPage<Found extends ArtifactRow>(
  sql: Queries,
  query: PendingQuery<Row[]>,
): Promise<(Found & PageRow)[]> {
  const bytesThrough = (rowsBack: PendingQuery<Row[]>): PendingQuery<Row[]> =>
    sql`coalesce(sum(label_bytes) over (rows between unbounded preceding and ${rowsBack} preceding), 0) > ${PAGE_LABEL_BYTES}`;
  return sql<(Found & PageRow)[]>`
    select * from (
      select *, ${bytesThrough(sql`1`)} as is_beyond_page, ${bytesThrough(sql`2`)} as is_unneeded
      from (select *, octet_length(array_to_string(labels, '')) as label_bytes from (${query}) page offset 0) sized
    ) placed where not is_unneeded`;
}

/** `pageFrom` for the rows of `readArtifactPage`. */
export function pageOfArtifacts<Found extends object, Item>(
  rows: readonly (Found & PageRow)[],
  limit: number,
  positionOf: (row: NoInfer<Found>) => unknown,
  show: (row: NoInfer<Found>) => Item,
): Page<Item> {
  const fitting = rows.findIndex((row) => row.isBeyondPage);
  return pageFrom(rows, fitting < 0 ? limit : Math.min(limit, fitting), positionOf, show);
}

export async function markingEarlier(sql: Queries, { items, next }: Page<Artifact>): Promise<Page<ListedArtifact>> {
  const rows = await sql<{ id: string }[]>`
    select artifact_id as id from assets where artifact_id = any(${items.map(({ id }) => id)}::uuid[])`;
  const current = new Set(rows.map(({ id }) => id));
  return {
    items: items.map((item) => (item.kind === 'asset' && !current.has(item.id) ? { ...item, earlier: true } : item)),
    next,
  };
}

/** In the order of `ids`, without those that are not there. */
export async function findArtifacts<Found extends ArtifactRow = ArtifactRow>(
  sql: Queries,
  ids: readonly string[],
  which?: PendingQuery<Row[]>,
): Promise<Found[]> {
  return sql<Found[]>`
    select found.* from unnest(${ids}::uuid[]) with ordinality as given (id, place),
      lateral (${selectArtifacts(sql, which)} where a.id = given.id limit 1) found
    order by place`;
}

export function recordArtifactChange(
  tx: Transaction,
  actor: Actor,
  type: Change['type'],
  row: ArtifactRow,
  extra?: object,
): void {
  tx.record(artifactChange(actor, type, { id: row.repositoryId, name: row.repository }, showArtifact(row), extra));
}

export function requireConditions(
  conditions: Conditions,
  kind: ArtifactRow['kind'],
  current: ArtifactRow | undefined,
): void {
  const condition = failedCondition(conditions, current && contentTag(current.sha256));
  if (condition === undefined) return;
  const state = current ? 'exists, with the ETag that a HEAD request shows' : 'does not exist';
  // Whoever uploads a package need not know its name.
  const named = current?.kind === 'package' && {
    current: { group: current.group, name: current.name, version: current.version },
  };
  throw new SluiceError('precondition_failed', `${condition} does not hold: this ${kind} ${state}.`, {
    details: { header: condition, ...named },
  });
}
