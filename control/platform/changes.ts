import type { PendingQuery, Row } from 'postgres';
import { z } from 'zod';
import type { Guarded } from '../../shared/api/grant-scope.js';
import { SluiceError } from '../../shared/errors.js';
import type { Queries } from './queries.js';
import { notify } from './signals.js';

/** Who made a change, for the audit log. */
export interface Actor {
  name: string;
  keyId: string | null;
  transferId?: string | undefined;
  address: string | null;
  requestId: string | null;
}

/** The topic of those who follow the feed: it has new events, or someone's right to see them has changed. */
export const FEED_CHANGED = 'events';

export const SYSTEM: Actor = { name: '(system)', keyId: null, address: null, requestId: null };

/** Every change gets an audit record. One within a repository also gets an event, unless it is `auditOnly`. */
export interface Change {
  actor: Actor;
  type: `${string}.${string}`;
  object: string;
  data: object;
  repository?: { id: number; name: string };
  artifactId?: string;
  /** What decides who may see its event. Without it, any grant of `list` in the repository will do. */
  guard?: Guarded;
  auditOnly?: true;
}

export async function appendChanges(sql: Queries, changes: readonly Change[]): Promise<void> {
  if (changes.length === 0) return;
  const rows = changes.map(({ actor, type, object, data, repository, artifactId, guard, auditOnly }) => ({
    ...actor,
    type,
    object,
    data,
    repositoryId: auditOnly ? null : repository?.id,
    repository: repository?.name,
    artifactId,
    guard,
  }));
  const appending = sql`
    with changes as (
      select * from json_to_recordset(${JSON.stringify(rows)}::text::json) as c (
        name text, "keyId" uuid, address text, "requestId" text, type text, object text, data json,
        "repositoryId" integer, repository text, "artifactId" uuid, guard json)
    ), audited as (
      insert into audit (actor, key_id, address, request_id, action, repository, object, artifact_id, data)
      select name, "keyId", address, "requestId", type, repository, object, "artifactId", data from changes
    )
    insert into events (type, repository_id, repository, kind, object, artifact_id, data)
    select type, "repositoryId", repository, guard ->> 'kind', guard ->> 'key', "artifactId", data
    from changes where "repositoryId" is not null`;
  // A poll that kept its rights after it had gained one would pass over events that it may see.
  const updated = changes.filter(({ type }) => type === 'principal.updated').map(({ object }) => object);
  await Promise.all([
    appending,
    rows.some((row) => row.repositoryId) && notify(sql, FEED_CHANGED),
    updated.length > 0 && raiseAccessVersion(sql, sql`select id from principals where name = any(${updated}::text[])`),
  ]);
}

/** Has the waiting polls of the selected principals authenticated again. The write lock makes the versions rise in commit order. */
async function raiseAccessVersion(sql: Queries, principalIds: PendingQuery<Row[]>): Promise<void> {
  const raising = sql`
    insert into access_changes (principal_id, version)
    select id, (${accessVersion(sql)}) + 1 from (${principalIds}) changed (id)
    on conflict (principal_id) do update set version = excluded.version`;
  await Promise.all([raising, notify(sql, FEED_CHANGED)]);
}

export async function recordAccessChanges(sql: Queries, principalIds: readonly number[]): Promise<void> {
  if (principalIds.length > 0) await raiseAccessVersion(sql, sql`select unnest(${principalIds}::int[])`);
}

/** Selects the version of the last change to anyone's rights or keys. */
export function accessVersion(sql: Queries): PendingQuery<Row[]> {
  return sql`select coalesce(max(version), 0) from access_changes`;
}

/** A quarantine must stay possible, and references only protect. */
const FROZEN: ReadonlySet<Change['type']> = new Set([
  ...(['published', 'deleted', 'undeleted', 'moved', 'annotated', 'staged', 'unstaged'] as const).map(
    (verb) => `artifact.${verb}` as const,
  ),
  'repository.purged',
  'rollout.started',
]);

export function requireWritable({ name, readOnly }: { name: string; readOnly: boolean }): void {
  if (readOnly) throw new SluiceError('read_only', `${name} is read-only. Someone who manages it can change that.`);
}

/** Every change passes here, so no route can forget the rule. One in a shared transaction must have been refused before. */
export function checkChange({ type, repository }: Change, readOnlyIds: readonly number[]): void {
  if (repository && FROZEN.has(type))
    requireWritable({ name: repository.name, readOnly: readOnlyIds.includes(repository.id) });
}

/** An actor in a follow-up's state. */
export const StoredActor = z.object({
  name: z.string(),
  keyId: z.string().nullable(),
  transferId: z.string().optional(),
  address: z.string().nullable(),
  requestId: z.string().nullable(),
});
