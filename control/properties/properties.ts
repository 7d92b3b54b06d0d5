import { isDeepStrictEqual } from 'node:util';
import type { NewProperties, Properties } from '../../shared/api/properties.js';
import { type ArtifactRow, showArtifact } from '../catalog/artifacts.js';
import type { Queries } from '../database/database.js';
import { only } from '../database/rows.js';
import type { Transaction } from '../database/transaction.js';
import { type Actor, artifactChange } from '../history/changes.js';
import type { RepositoryRow } from '../repositories/repositories.js';
import { requireValidMetadata } from './schema.js';

export async function readProperties(sql: Queries, id: string): Promise<Properties> {
  return only(
    await sql<Properties[]>`select labels, metadata, properties_version as version from artifacts where id = ${id}`,
  );
}

/** An artifact that was never edited has no rows here: its first version is the one on the artifact itself. */
export async function propertyHistory(
  sql: Queries,
  id: string,
  below: number,
  limit: number,
): Promise<(Properties & { actor: string; time: Date })[]> {
  return sql<(Properties & { actor: string; time: Date })[]>`
    select * from (
      select version, labels, metadata, actor, time from property_history where artifact_id = ${id}
      union all
      select 1, labels, metadata, published_by, created_at from artifacts where id = ${id} and properties_version = 1
    ) versions where version < ${below}::bigint order by version desc limit ${limit}`;
}

/** Only metadata that is being changed must meet the schema, so a stricter one does not block a change of labels. */
export async function editProperties(
  tx: Transaction,
  { actor, repository }: { actor: Actor; repository: RepositoryRow },
  row: ArtifactRow,
  current: Properties,
  { labels = current.labels, metadata = current.metadata }: NewProperties,
): Promise<Properties> {
  const keepsMetadata = isDeepStrictEqual(metadata, current.metadata);
  if (keepsMetadata && isDeepStrictEqual(labels, current.labels)) return current;
  if (!keepsMetadata) await requireValidMetadata(tx.sql, repository, metadata);

  const edited = { labels, metadata, version: current.version + 1 };
  const json = JSON.stringify(metadata);
  await tx.sql`
    with kept as (
      insert into property_history (artifact_id, version, labels, metadata, actor, time)
      select id, 1, labels, metadata, published_by, created_at from artifacts where id = ${row.id} and properties_version = 1
      union all
      select ${row.id}, ${edited.version}, ${labels}::text[], ${json}::text::json, ${actor.name}, clock_timestamp()
    )
    update artifacts set labels = ${labels}::text[], metadata = ${json}::text::json, properties_version = ${edited.version}
    where id = ${row.id}`;
  tx.record(
    artifactChange(
      actor,
      'artifact.annotated',
      repository,
      showArtifact({ ...row, labels }),
      keepsMetadata ? {} : { metadata },
    ),
  );
  return edited;
}
