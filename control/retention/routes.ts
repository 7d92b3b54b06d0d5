import { z } from 'zod';
import { operations } from '../../shared/api/operations.js';
import { downloadedArtifacts } from '../access/last-use.js';
import { requireRight } from '../access/rights.js';
import { type ArtifactRow, selectArtifacts, showArtifact } from '../catalog/artifacts.js';
import { CALL_MS } from '../collector/routes.js';
import { only } from '../database/rows.js';
import { decodeCursor, pageFrom } from '../http/paging.js';
import { type Route, serving } from '../http/route.js';
import { openRepository } from '../repositories/repositories.js';
import { type Candidate, reasonFor, selectCandidates } from './candidates.js';
import { applyRetention } from './run.js';

export const retentionRoutes: Route[] = [
  serving(operations.previewRetention, async ({ caller, params, query, body }, database) => {
    const sql = database.searches;
    const repository = await openRepository(sql, caller, params.repository);
    requireRight(caller, repository, 'list', 'everywhere');
    await downloadedArtifacts.flush(database);
    const retention = body.retention ?? repository.retention ?? {};
    const candidates = (): ReturnType<typeof selectCandidates> => selectCandidates(sql, repository.id, retention);
    const after = decodeCursor(z.int(), query.after);

    const [rows, totals] = await Promise.all([
      sql<(ArtifactRow & { rule: Candidate['kind'] })[]>`
        select page.kind as rule, artifact.*
        from (select * from (${candidates()}) found where position > ${after ?? 0} order by position limit ${query.limit + 1}) page,
          lateral (${selectArtifacts(sql)} where a.id = page.id limit 1) artifact
        order by page.position`,
      after === undefined
        ? sql<{ count: number; freedBytes: string }[]>`
            select coalesce(sum(going), 0)::bigint as count,
              coalesce(sum(b.size) filter (where going = (select count(*) from artifacts where blob_id = b.id and deleted_at is null)), 0)::text
                as freed_bytes
            from (select blob_id, count(*) as going from (${candidates()}) found group by blob_id) each join blobs b on b.id = each.blob_id`.then(
            only,
          )
        : undefined,
    ]);
    const page = pageFrom(
      rows,
      query.limit,
      (row) => row.position,
      (row) => ({ artifact: showArtifact(row), reason: reasonFor(retention, row.rule) }),
    );
    return { ...page, ...totals };
  }),

  serving(operations.applyRetention, async ({ caller, actor, params }, database) => {
    const repository = await openRepository(database.reads, caller, params.repository);
    requireRight(caller, repository, 'delete', 'everywhere');
    return applyRetention(database, actor, repository.id, performance.now() + CALL_MS);
  }),
];
