import { z } from 'zod';
import { Text } from '../../shared/api/fields.js';
import { operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { listableRoots, requireRight } from '../access/rights.js';
import { decodeCursor, pageFrom } from '../http/paging.js';
import { type Route, serving } from '../http/route.js';
import { openRepository } from '../repositories/repositories.js';
import { showAsset, showVersion } from './artifacts.js';
import { assetsWithin, endOfEntry, entriesWithin, revisionsBelow, type TreeEntry } from './assets.js';
import { showDetails } from './details.js';
import { justAfter, readRanges, visibleRanges } from './key-ranges.js';
import { locateAsset, locateById, locateVersion, openPackage, quarantined, SEE, seekerOf } from './locate.js';
import { ALL_VERSIONS, packagesWithin, versionsWithin } from './packages.js';

const LIST = ['list'] as const;

export const catalogRoutes: Route[] = [
  serving(operations.listAssets, async ({ caller, params, query }, { reads }) => {
    const repository = await openRepository(reads, caller, params.repository);
    requireRight(caller, repository, 'list', 'anywhere');
    const entries = await readRanges<TreeEntry>(
      visibleRanges(listableRoots(caller, repository.id, 'asset'), query.prefix),
      decodeCursor(Text, query.after) ?? '',
      query.limit + 1,
      (range, limit) =>
        query.delimiter === '/'
          ? entriesWithin(reads, repository.id, query.prefix, range, limit)
          : assetsWithin(reads, repository.id, range, limit),
      endOfEntry,
    );
    return pageFrom(entries, query.limit, endOfEntry, (entry) => (entry.kind === 'folder' ? entry : showAsset(entry)));
  }),

  serving(operations.getAsset, async (call, { reads }) =>
    showAsset(await locateAsset(reads, await seekerOf(reads, call, SEE), call.query)),
  ),

  serving(operations.listRevisions, async (call, { reads }) => {
    const { path, after, limit } = call.query;
    const current = await locateAsset(reads, await seekerOf(reads, call, LIST), { path });
    const rows = await revisionsBelow(reads, current, decodeCursor(z.int(), after) ?? current.revision + 1, limit + 1);
    return pageFrom(rows, limit, (row) => row.revision, showAsset);
  }),

  serving(operations.listPackages, async ({ caller, params, query }, { reads }) => {
    const repository = await openRepository(reads, caller, params.repository);
    requireRight(caller, repository, 'list', 'anywhere');
    const endOf = ({ key }: { key: string }): string => justAfter(key);
    const rows = await readRanges(
      visibleRanges(listableRoots(caller, repository.id, 'package'), ''),
      decodeCursor(Text, query.after) ?? '',
      query.limit + 1,
      (range, limit) => packagesWithin(reads, repository.id, range, limit),
      endOf,
    );
    return pageFrom(rows, query.limit, endOf, ({ group, name, latest }) => ({ group, name, latest }));
  }),

  serving(operations.listVersions, async (call, { reads }) => {
    const { query } = call;
    const seeker = await openPackage(reads, call, LIST);
    const below = decodeCursor(Text, query.after);
    const keys = { from: ALL_VERSIONS.from, to: below ?? ALL_VERSIONS.to };
    const rows = await versionsWithin(reads, seeker.repository.id, query, keys, { limit: query.limit + 1 });
    if (rows.length === 0 && below === undefined) {
      throw new SluiceError('artifact_not_found', `${seeker.repository.name} has no package ${formatIdentity(query)}.`);
    }
    return pageFrom(rows, query.limit, (row) => row.versionKey, showVersion);
  }),

  serving(operations.resolvePackage, async (call, { reads }) => {
    const row = await locateVersion(reads, await seekerOf(reads, call, SEE), call.query);
    if (row.status === 'quarantined') throw quarantined(row);
    return showVersion(row);
  }),

  serving(operations.getArtifact, async (call, { reads }) => {
    // An upload token may see what it has published.
    const seeker = await seekerOf(reads, call, call.caller.transfer?.target ? ['upload'] : SEE);
    const row = await locateById(reads, seeker, call.params.id);
    return showDetails(reads, call.caller, row);
  }),
];
