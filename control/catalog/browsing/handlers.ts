import { z } from 'zod';
import type { ArtifactDetails, QuarantineFlag } from '../../../shared/api/catalog.js';
import { Text } from '../../../shared/api/fields.js';
import { operations } from '../../../shared/api/operations.js';
import { SluiceError } from '../../../shared/errors.js';
import { MAX_INDEXED_DEPENDENCIES, MiB } from '../../../shared/limits.js';
import { parseDependency, stringsOf } from '../../../shared/packages/dependencies.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { showManifest } from '../../../shared/packages/manifest.js';
import {
  type Handler,
  type Holder,
  listableRoots,
  permitted,
  readHandler,
  requireRight,
  searchHandler,
} from '../../identity/index.js';
import { decodeCursor, encodeCursor, only, pageFrom, type Queries } from '../../platform/index.js';
import {
  type ArtifactRow,
  pageOfArtifacts,
  selectArtifacts,
  showArtifact,
  showAsset,
  showVersion,
} from '../artifacts.js';
import { assetsWithin, awaitsDeletion, endOfEntry, entriesWithin, revisionsBelow, type TreeEntry } from '../assets.js';
import { justAfter, readRanges, visibleRanges, withoutEmpty } from '../key-ranges.js';
import { accessOf, locateAsset, locateById, locateVersion, openPackage, quarantined, SEE } from '../locate.js';
import { showContentCheck } from '../package-checks.js';
import { ALL_VERSIONS, packagesWithin, versionsWithin } from '../packages.js';
import { showProvenance } from '../releases/provenance.js';
import { someStagesServing, stagesServing } from '../releases/stage-states.js';
import { openRepository } from '../repositories.js';
import { leadingIds, propertyBytes } from '../steps.js';

interface DetailsRow {
  metadata: Record<string, unknown>;
  manifest: string;
  flag: QuarantineFlag | null;
  publishedBy: string;
  copiedFrom: string | null;
  deleting: boolean;
  stages: string[];
}

/** Its source is shown only to a caller who may list that too. */
export async function showDetails(sql: Queries, caller: Holder, row: ArtifactRow): Promise<ArtifactDetails> {
  const {
    metadata,
    manifest: stored,
    flag,
    publishedBy,
    copiedFrom,
    stages,
    deleting,
  } = only(
    await sql<DetailsRow[]>`
      select metadata, manifest, flag, published_by, copied_from, ${awaitsDeletion(sql)} as deleting,
        array(select stage from stages where artifact_id = a.id order by stage) as stages
      from artifacts a where id = ${row.id}`,
  );
  const [source] =
    copiedFrom === null
      ? []
      : await sql<ArtifactRow[]>`${selectArtifacts(sql)} where a.id = ${copiedFrom} and ${permitted(sql, caller)}`;
  const details = {
    status: row.status,
    labels: row.labels,
    metadata,
    publishedBy,
    provenance: await showProvenance(sql, caller, row),
    ...(flag && { flag }),
    damaged: row.damaged,
    ...(deleting && { deleting }),
    copiedFrom: source && showArtifact(source),
  };
  if (row.kind === 'asset') return { ...showAsset(row), ...details };
  const manifest = showManifest(stored);
  const servedBy = await stagesServing(sql, row.id);
  const dependencies = stringsOf(manifest.dependencies).slice(0, MAX_INDEXED_DEPENDENCIES).map(parseDependency);
  const contentCheck = await showContentCheck(sql, row.blobId);
  return { ...showVersion(row), ...details, manifest, stages, servedBy, dependencies, contentCheck };
}

const LIST = ['list'] as const;

export const catalogHandlers: Handler[] = [
  readHandler(operations.listAssets, async ({ caller, params, query }, sql) => {
    const repository = await openRepository(sql, caller, params.repository);
    requireRight(caller, repository, 'list', 'anywhere');
    const roots = await withoutEmpty(sql, 'assets', repository.id, listableRoots(caller, repository.id, 'asset'));
    const entries = await readRanges<TreeEntry>(
      visibleRanges(roots, query.prefix),
      decodeCursor(Text, query.after) ?? '',
      query.limit + 1,
      (range, limit) =>
        query.delimiter === '/'
          ? entriesWithin(sql, repository.id, query.prefix, range, limit)
          : assetsWithin(sql, repository.id, range, limit),
      endOfEntry,
    );
    return pageOfArtifacts(entries, query.limit, endOfEntry, (entry) =>
      entry.kind === 'folder' ? { kind: entry.kind, path: entry.path } : showAsset(entry),
    );
  }),

  readHandler(operations.getAsset, async (call, sql) =>
    showAsset(await locateAsset(sql, await accessOf(sql, call, SEE), call.query)),
  ),

  readHandler(operations.listRevisions, async (call, sql) => {
    const { path, after, limit } = call.query;
    const current = await locateAsset(sql, await accessOf(sql, call, LIST), { path });
    const below = decodeCursor(z.int(), after);
    const rows = await revisionsBelow(sql, current, below ?? Number.MAX_SAFE_INTEGER, limit + 1);
    if (rows.length === 0 && below === undefined)
      throw new SluiceError('artifact_not_found', `${JSON.stringify(path)} has just been moved or deleted.`);
    return pageOfArtifacts(rows, limit, (row) => row.revision, showAsset);
  }),

  readHandler(operations.listPackages, async ({ caller, params, query }, sql) => {
    const repository = await openRepository(sql, caller, params.repository);
    requireRight(caller, repository, 'list', 'anywhere');
    const endOf = ({ key }: { key: string }): string => justAfter(key);
    const rows = await readRanges(
      visibleRanges(
        await withoutEmpty(sql, 'packages', repository.id, listableRoots(caller, repository.id, 'package')),
        '',
      ),
      decodeCursor(Text, query.after) ?? '',
      query.limit + 1,
      (range, limit) => packagesWithin(sql, repository.id, range, limit),
      endOf,
    );
    return pageFrom(rows, query.limit, endOf, ({ group, name, latest }) => ({ group, name, latest }));
  }),

  readHandler(operations.listVersions, async (call, sql) => {
    const { query } = call;
    const access = await openPackage(sql, call, LIST);
    const below = decodeCursor(Text, query.after);
    const keys = { from: ALL_VERSIONS.from, to: below ?? ALL_VERSIONS.to };
    const rows = await versionsWithin(sql, access.repository.id, query, keys, { limit: query.limit + 1 });
    if (rows.length === 0 && below === undefined) {
      throw new SluiceError('artifact_not_found', `${access.repository.name} has no package ${formatIdentity(query)}.`);
    }
    const servedBy = await someStagesServing(
      sql,
      rows.map(({ id }) => id),
    );
    return pageOfArtifacts(
      rows,
      query.limit,
      (row) => row.versionKey,
      (row) => ({ ...showVersion(row), servedBy: servedBy.get(row.id) ?? [] }),
    );
  }),

  readHandler(operations.resolvePackage, async (call, sql) => {
    const row = await locateVersion(sql, await accessOf(sql, call, SEE), call.query);
    if (row.status === 'quarantined') throw quarantined(row);
    return showVersion(row);
  }),

  readHandler(operations.getArtifact, async (call, sql) => {
    // An upload token may see what it has published.
    const access = await accessOf(sql, call, call.caller.transfer?.target ? ['upload'] : SEE);
    const row = await locateById(sql, access, call.params.id);
    return showDetails(sql, call.caller, row);
  }),
];

interface InventoryRow {
  deleting: boolean;
  id: string;
  metadata: Record<string, unknown>;
  stages: string[];
}

/** A page of the inventory ends early once it holds this much in labels and metadata. */
const INVENTORY_PAGE_BYTES = 2 * MiB;

/** Versions and current revisions, in the order of their publication. */
async function inventoryAfter(
  sql: Queries,
  caller: Holder,
  repositoryId: number,
  position: number,
  limit: number,
): Promise<{ rows: (ArtifactRow & InventoryRow)[]; last: number | undefined }> {
  const found = await sql<{ id: string; position: number }[]>`
    select id, position from artifacts a
    where repository_id = ${repositoryId} and position > ${position} and deleted_at is null and ${permitted(sql, caller)}
      and (a.path is null or exists (select from assets where artifact_id = a.id))
    order by position limit ${limit + 1}`;
  const ids = await leadingIds(
    sql,
    found.slice(0, limit).map(({ id }) => id),
    INVENTORY_PAGE_BYTES,
    propertyBytes(sql),
  );
  const rows = await sql<(ArtifactRow & InventoryRow)[]>`
    select page.*, array(select stage from stages where artifact_id = page.id order by stage) as stages,
      (select metadata from artifacts where id = page.id),
      (select ${awaitsDeletion(sql)} from artifacts a where id = page.id) as deleting
    from unnest(${ids}::uuid[]) given, lateral (${selectArtifacts(sql)} where a.id = given limit 1) page order by page.position`;
  return { rows, last: found.length > ids.length ? found[ids.length - 1]?.position : undefined };
}

export const inventoryHandler: Handler = searchHandler(
  operations.listInventory,
  async ({ caller, params, query }, sql) => {
    const repository = await openRepository(sql, caller, params.repository);
    requireRight(caller, repository, 'list', 'anywhere');
    const { rows, last } = await inventoryAfter(
      sql,
      caller,
      repository.id,
      decodeCursor(z.int(), query.after) ?? 0,
      query.limit,
    );
    return {
      items: rows.map((row) => ({
        artifact: showArtifact(row),
        metadata: row.metadata,
        stages: row.stages,
        damaged: row.damaged,
        ...(row.deleting && { deleting: true }),
      })),
      next: last === undefined ? null : encodeCursor(last),
    };
  },
);
