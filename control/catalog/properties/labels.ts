import { isDeepStrictEqual } from 'node:util';
import { Id } from '../../../shared/api/fields.js';
import { objectOf } from '../../../shared/api/grant-scope.js';
import { type Operations, operations } from '../../../shared/api/operations.js';
import { SluiceError } from '../../../shared/errors.js';
import { MAX_LABELS } from '../../../shared/limits.js';
import type { Call, Handler } from '../../identity/index.js';
import type { Queries, Transaction } from '../../platform/index.js';
import { type ArtifactRow, findArtifacts, recordArtifactChange } from '../artifacts.js';
import { authorOf, type LabelsTask, type StepOutcome } from '../bulk/jobs.js';
import { type Planner, type ReadInTurn, type Survey, waitingHandler } from '../bulk/requests.js';
import { guard } from '../locate.js';
import type { Author, RepositoryRow } from '../repositories.js';
import { indexInSteps } from '../search/entries.js';
import { leadingIds, parsedOnce, propertyBytes, STEP_ARTIFACTS, STEP_BYTES } from '../steps.js';

/** An edit of labels changes no indexed column, so a step can take more artifacts than a move's. */
const STEP_LABELLED = 2 * STEP_ARTIFACTS;

/** An artifact's labels after the change, once its caller's right is checked. */
function labelsAfter({ caller, repository }: Author, { add, remove }: LabelsTask, row: ArtifactRow): string[] {
  guard({ caller, repository, actions: ['annotate'] }, objectOf(row), 'artifact with this id');
  const labels = new Set([...row.labels, ...add]);
  for (const label of remove) labels.delete(label);
  if (labels.size > MAX_LABELS)
    throw new SluiceError('invalid_request', `labels: ${row.id} would have more than ${MAX_LABELS}.`);
  return [...labels];
}

async function findLabelled(sql: Queries, repositoryId: number, ids: readonly string[]): Promise<ArtifactRow[]> {
  return (await findArtifacts(sql, ids)).filter((row) => row.repositoryId === repositoryId);
}

function notFound({ name }: RepositoryRow): SluiceError {
  return new SluiceError('artifact_not_found', `${name} has no artifact with this id.`);
}

/** Checks in the order of the request, so that an artifact that is hidden and one that is absent get the same answer. */
async function checkLabelled(
  sql: Queries,
  author: Author,
  task: LabelsTask,
  ids: readonly string[],
): Promise<ArtifactRow[]> {
  const rows = await findLabelled(
    sql,
    author.repository.id,
    ids.filter((id) => Id.safeParse(id).success),
  );
  for (const [index, id] of ids.entries()) {
    const row = rows[index];
    if (row?.id !== id) throw notFound(author.repository);
    labelsAfter(author, task, row);
  }
  return rows;
}

/** The history keeps the metadata with each version, so that counts as much as the labels. */
function leadingLabelled(sql: Queries, { add }: LabelsTask, ids: readonly string[]): Promise<string[]> {
  const weight = sql`${propertyBytes(sql)} + ${Buffer.byteLength(add.join(''))}::int`;
  return leadingIds(sql, ids.slice(0, STEP_LABELLED), STEP_BYTES, weight);
}

async function relabel(
  tx: Transaction,
  author: Author,
  task: LabelsTask,
  rows: readonly ArtifactRow[],
): Promise<number> {
  const { caller, actor } = author;
  const changed = rows.flatMap((row) => {
    const labels = labelsAfter(author, task, row);
    return isDeepStrictEqual(labels, row.labels) ? [] : { ...row, labels };
  });
  const ids = changed.map(({ id }) => id);
  const labelsById = parsedOnce(tx.sql, Object.fromEntries(changed.map(({ id, labels }) => [id, labels])));
  await tx.sql`
    with first_versions as (
      insert into property_history (artifact_id, version, labels, metadata, actor, time)
      select id, 1, labels, metadata, published_by, created_at from artifacts where id = any(${ids}::uuid[]) and properties_version = 1
    ), edited as (
      update artifacts set properties_version = properties_version + 1,
        labels = array(select jsonb_array_elements_text(${labelsById} -> id::text))
      where id = any(${ids}::uuid[]) returning id, properties_version, labels, metadata
    )
    insert into property_history (artifact_id, version, labels, metadata, actor, time)
    select *, ${actor.name}, clock_timestamp() from edited`;
  for (const row of changed) recordArtifactChange(tx, actor, 'artifact.annotated', row);
  await indexInSteps(tx, caller.id, ids);
  return changed.length;
}

/** It passes over an artifact that has been deleted since the request. */
export async function labelSome(tx: Transaction, author: Author, task: LabelsTask): Promise<StepOutcome> {
  if (task.artifactIds.length === 0) return { artifacts: 0 };
  const ids = await leadingLabelled(tx.sql, task, task.artifactIds);
  const changed = await relabel(tx, author, task, await findLabelled(tx.sql, author.repository.id, ids));
  return {
    artifacts: ids.length,
    result: { changed },
    next: { ...task, artifactIds: task.artifactIds.slice(ids.length) },
  };
}

const SURVEYED_ARTIFACTS = 100;

async function surveyLabels(read: ReadInTurn, author: Author, task: LabelsTask): Promise<Survey> {
  const { artifactIds } = task;
  for (let start = 0; start < artifactIds.length; start += SURVEYED_ARTIFACTS)
    await read((sql) => checkLabelled(sql, author, task, artifactIds.slice(start, start + SURVEYED_ARTIFACTS)));
  return { total: artifactIds.length };
}

const planLabels: Planner<Call<Operations['changeLabels']>> = async (call, tx) => {
  const author = await authorOf(tx.sql, call);
  const artifactIds = [...new Set(call.body.artifactIds.map((id) => id.toLowerCase()))];
  const task: LabelsTask = { kind: 'change-labels', ...call.body, artifactIds };
  const description = `Change the labels of ${artifactIds.length} artifacts in ${author.repository.name}`;
  const about = { author, kind: task.kind, description };
  const possible = artifactIds.filter((id) => Id.safeParse(id).success);
  if ((await leadingLabelled(tx.sql, task, possible)).length < possible.length)
    return { ...about, task, survey: (read) => surveyLabels(read, author, task) };
  const changed = await relabel(tx, author, task, await checkLabelled(tx.sql, author, task, artifactIds));
  return { ...about, done: { artifacts: artifactIds.length, result: { changed } } };
};

export const labelsHandler: Handler = waitingHandler(operations.changeLabels, planLabels, ({ changed = 0 }) => ({
  changed,
}));
