import { operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import type { Holder } from '../access/rights.js';
import type { Queries } from '../database/database.js';
import { artifactChange } from '../history/changes.js';
import { changing, type Route } from '../http/route.js';
import { openRepository, type RepositoryRow } from '../repositories/repositories.js';
import { showVersion, type VersionRow } from './artifacts.js';
import { locateById } from './locate.js';

async function versionToStage(
  sql: Queries,
  caller: Holder,
  params: { repository: string; id: string },
): Promise<{ repository: RepositoryRow; row: VersionRow }> {
  const repository = await openRepository(sql, caller, params.repository);
  const row = await locateById(sql, { caller, repository, actions: ['promote'] }, params.id);
  if (row.kind === 'asset')
    throw new SluiceError('invalid_request', 'This is an asset. Only package versions have stages.');
  return { repository, row };
}

export const stageRoutes: Route[] = [
  changing(operations.stageVersion, async ({ caller, actor, params }, tx) => {
    const { stage } = params;
    const { repository, row } = await versionToStage(tx.sql, caller, params);
    const [top] = await tx.sql<{ artifactId: string }[]>`
      select artifact_id from stages where package_id = ${row.packageId} and stage = ${stage} order by position desc limit 1`;
    if (top?.artifactId !== row.id) {
      await tx.sql`
        insert into stages (artifact_id, stage, package_id) values (${row.id}, ${stage}, ${row.packageId})
        on conflict (artifact_id, stage) do update set position = default`;
      tx.record(artifactChange(actor, 'artifact.staged', repository, showVersion(row), { stage }));
    }
    return showVersion(row);
  }),

  changing(operations.unstageVersion, async ({ caller, actor, params }, tx) => {
    const { stage } = params;
    const { repository, row } = await versionToStage(tx.sql, caller, params);
    const { count } = await tx.sql`delete from stages where artifact_id = ${row.id} and stage = ${stage}`;
    if (count > 0) tx.record(artifactChange(actor, 'artifact.unstaged', repository, showVersion(row), { stage }));
    return undefined;
  }),
];
