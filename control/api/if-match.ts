import { ARTIFACT } from '../../shared/api/catalog.js';
import { API, REPOSITORY } from '../../shared/api/fields.js';
import type { Operation } from '../../shared/api/operation.js';
import { SluiceError } from '../../shared/errors.js';
import { listsTag } from '../../shared/etags.js';
import { artifactTag, assetTag, collectionTag } from '../catalog/index.js';
import { webhookTag } from '../journal/index.js';
import type { Queries } from '../platform/index.js';

/** Gives the current ETag of what a request edits, from the fields of its URL and its body. */
type TagReader = (sql: Queries, fields: Record<string, unknown>) => Promise<string | undefined>;

const movedFileTag: TagReader = (sql, { repository, from }) => assetTag(sql, String(repository), String(from));

/** An edit of one of these paths, or of a path beneath it, is an edit of the object that has this ETag. */
const TAG_READERS: Record<string, TagReader> = {
  [`${API}/webhooks/{id}`]: (sql, { id }) => webhookTag(sql, String(id)),
  [`${API}/collections/{name}`]: (sql, { name }) => collectionTag(sql, String(name)),
  [ARTIFACT]: (sql, { id }) => artifactTag(sql, String(id)),
  [`${REPOSITORY}/assets/move`]: movedFileTag,
  [`${REPOSITORY}/assets/move-async`]: movedFileTag,
};

const OF_IF_MATCH = { details: { header: 'If-Match' } };

function tagReaderOf({ method, path }: Operation): TagReader | undefined {
  if (method === 'GET') return undefined;
  return Object.entries(TAG_READERS).find(([start]) => `${path}/`.startsWith(`${start}/`))?.[1];
}

/** Whether some `If-Match` other than `*` can hold. A `conditional` operation judges it in its own handler. */
export function takesIfMatch(operation: Operation): boolean {
  return operation.conditional === true || tagReaderOf(operation) !== undefined;
}

/** No tag matches where there is none (RFC 9110, 13.1.1), so the request fails and does not go ahead unguarded. */
export function refuseStrayIfMatch(operation: Operation, ifMatch: string | undefined): void {
  if (ifMatch === undefined || ifMatch.trim() === '*' || operation.method === 'GET' || takesIfMatch(operation)) return;
  throw new SluiceError(
    'precondition_failed',
    'If-Match cannot hold, since what this request changes has no ETag. Leave the header out.',
  );
}

export function requireVersion(ifMatch: string | undefined, version: number): void {
  if (ifMatch === undefined || listsTag(ifMatch, `"${version}"`, 'strong')) return;
  const message = `If-Match does not name the current version, "${version}". Read it again, then repeat the edit.`;
  throw new SluiceError('precondition_failed', message, OF_IF_MATCH);
}

/**
 * Runs `edit`, and undoes its transaction if `If-Match` did not hold before it. The edit's own refusals come first, so a
 * caller without the right learns nothing about the ETag.
 */
export async function holdingToIfMatch<Result>(
  sql: Queries,
  operation: Operation,
  {
    params,
    body,
    conditions: { ifMatch },
  }: { params: object; body: unknown; conditions: { ifMatch?: string | undefined } },
  edit: () => Promise<Result>,
): Promise<Result> {
  const readTag = operation.conditional ? undefined : tagReaderOf(operation);
  if (ifMatch === undefined || ifMatch.trim() === '*' || !readTag) return edit();
  const tag = await readTag(sql, { ...(typeof body === 'object' && body), ...params });
  const result = await edit();
  if (listsTag(ifMatch, tag, 'strong')) return result;
  throw new SluiceError(
    'precondition_failed',
    'If-Match does not name the current ETag. Read the object again, then repeat the edit.',
    OF_IF_MATCH,
  );
}
