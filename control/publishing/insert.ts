import { randomUUID } from 'node:crypto';
import type { PendingQuery, Row } from 'postgres';
import { z } from 'zod';
import type { Status } from '../../shared/api/catalog.js';
import type { InitialProperties } from '../../shared/api/properties.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import type { Content } from '../../shared/internal/writes.js';
import { stringsOf } from '../../shared/packages/dependencies.js';
import { packageKey } from '../../shared/packages/identity.js';
import { isPrerelease, versionKey } from '../../shared/packages/version.js';
import {
  artifactChange,
  type ArtifactRow,
  type AssetRow,
  columnsOfCopy,
  findPastVersion,
  insertDependencies,
  lastRevision,
  showArtifact,
  softDelete,
  storable,
  type VersionRow,
} from '../catalog/index.js';
import type { Caller } from '../identity/index.js';
import { only, type Queries, type Transaction } from '../platform/index.js';
import type { Publisher } from './checks.js';

const MAX_DESCRIPTION_LENGTH = 2000;

/** What the catalog indexes of a manifest. */
const Described = z
  .object({ title: z.unknown(), tags: z.unknown(), description: z.unknown(), dependencies: z.unknown() })
  .partial();

export interface NewArtifact extends Omit<InitialProperties, 'status'> {
  blob: StoredBlob;
  name: Content['name'];
  status?: Status | null | undefined;
  /** Of a promotion or a restore. */
  source?: ArtifactRow;
  corrupt?: boolean | undefined;
}

type Common = Omit<AssetRow, 'kind' | 'path' | 'revision' | 'lineage' | 'createdAt' | 'position'>;
type Columns = Record<string, string | number | string[] | null | PendingQuery<Row[]>>;
type Inserted = Pick<AssetRow, 'createdAt' | 'position'>;

async function insertRevision(
  sql: Queries,
  row: Common,
  columns: Columns,
  path: string,
  lineage: string,
): Promise<AssetRow> {
  const revision = sql`${lastRevision(sql, row.repositoryId, path)} + 1`;
  const inserted = await sql<(Inserted & { revision: number })[]>`
    with made_current as (
      insert into assets (repository_id, path, artifact_id, modified)
      values (${row.repositoryId}, ${path}, ${row.id}, case when ${revision} > 1 then next_modified(null) end)
      on conflict (repository_id, path) do update set artifact_id = excluded.artifact_id, modified = next_modified(assets.modified)
    )
    insert into artifacts ${sql({ ...columns, path, lineage, revision })} returning revision, created_at, position`;
  return { ...row, kind: 'asset', path, lineage, ...only(inserted) };
}

async function insertVersion(
  sql: Queries,
  row: Common,
  columns: Columns,
  { identity, manifest }: Extract<Content['name'], { kind: 'package' }>,
): Promise<VersionRow> {
  const { group, name, version } = identity;
  const { title, tags, description, dependencies } = Described.parse(JSON.parse(manifest));
  const { packageId } = only(
    await sql<{ packageId: number }[]>`
      insert into packages (repository_id, key, package_group, name) values (${row.repositoryId}, ${packageKey(identity)}, ${group}, ${name})
      on conflict (repository_id, key) do update set key = excluded.key returning id as package_id`,
  );
  const own = {
    ...{ package_id: packageId, package_group: group, name, version, manifest },
    ...{ version_key: versionKey(version), prerelease: isPrerelease(version) },
    description: storable([title, tags, description].flatMap(stringsOf).join(' '), MAX_DESCRIPTION_LENGTH),
  };
  const inserted = await sql<
    Inserted[]
  >`insert into artifacts ${sql({ ...columns, ...own })} returning created_at, position`;
  await insertDependencies(sql, row, dependencies);
  return { ...row, kind: 'package', ...identity, packageId, versionKey: own.version_key, ...only(inserted) };
}

/** A date in the future would keep an artifact from retention, so it counts as now. */
function dateColumns(sql: Queries, createdAt: string | undefined): Columns {
  if (createdAt === undefined) return {};
  return {
    created_at: sql`least(to_timestamp(${Date.parse(createdAt)}::float8 / 1000), clock_timestamp())`,
    imported_at: sql`clock_timestamp()`,
  };
}

function claimColumns(sql: Queries, { keyKind, keyId }: Caller): Columns {
  return keyKind === 'exchange' ? { claims: sql`(select claims from api_keys where id = ${keyId})` } : {};
}

/** Writes an artifact that has passed every check, in the place of `current`. */
export async function insertArtifact(
  tx: Transaction,
  publisher: Publisher,
  given: NewArtifact,
  current: ArtifactRow | undefined,
): Promise<ArtifactRow> {
  const { caller, actor, repository } = publisher;
  const { blob, name, labels = [], metadata = {}, source } = given;
  // Sending the same bytes again never lifts their quarantine, not even after the version's deletion.
  const before =
    current ?? (name.kind === 'package' ? await findPastVersion(tx.sql, repository.id, name.identity) : undefined);
  const isQuarantined = before?.sha256 === blob.sha256 && before.status === 'quarantined';
  const status = isQuarantined ? 'quarantined' : (given.status ?? null);
  const statusReason = (isQuarantined ? before : status ? source : undefined)?.statusReason ?? null;
  const id = randomUUID();
  const principalId = publisher.owner ?? caller.id;
  const common: Common = {
    ...blob,
    id,
    blobId: blob.id,
    damaged: false,
    corrupt: given.corrupt,
    repositoryId: repository.id,
    repository: repository.name,
    principalId,
    labels,
    status,
    statusReason,
    flagged: source?.flagged,
  };
  const columns = {
    ...{ id, repository_id: repository.id, blob_id: blob.id, principal_id: principalId, published_by: actor.name },
    ...{ labels, metadata: tx.sql`${JSON.stringify(metadata)}::text::json`, status, status_reason: statusReason },
    ...(source ? await columnsOfCopy(tx.sql, source, publisher) : claimColumns(tx.sql, caller)),
    ...dateColumns(tx.sql, given.createdAt),
  };

  if (current?.kind === 'package') await softDelete(tx, actor, [current], { replacedBy: id });
  const row = await (name.kind === 'asset'
    ? insertRevision(tx.sql, common, columns, name.path, current?.kind === 'asset' ? current.lineage : id)
    : insertVersion(tx.sql, common, columns, name));
  tx.space.adjust(row, { used: blob.size });
  const origin = {
    copiedFrom: source?.id,
    replaces: current?.kind === 'package' ? current.id : undefined,
  };
  tx.record(artifactChange(actor, 'artifact.published', repository, showArtifact(row), origin));
  return row;
}
