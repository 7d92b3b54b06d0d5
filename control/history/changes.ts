import type { Artifact } from '../../shared/api/catalog.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { objectOf } from '../access/rights.js';
import type { Queries } from '../database/database.js';
import { notify } from '../database/signals.js';
import { NEW_EVENTS } from './feed.js';

/** Who made a change, for the audit log. */
export interface Actor {
  name: string;
  keyId: string | null;
  transferId?: string | undefined;
  address: string | null;
  requestId: string | null;
}

export const SYSTEM: Actor = { name: '(system)', keyId: null, address: null, requestId: null };

/** Every change gets an audit record. One within a repository also gets an event, unless it is `auditOnly`. */
export interface Change {
  actor: Actor;
  type: `${string}.${string}`;
  object: string;
  data: object;
  repository?: { id: number; name: string };
  artifact?: Artifact;
  auditOnly?: true;
}

export function artifactChange(
  actor: Actor,
  type: Change['type'],
  repository: { id: number; name: string },
  artifact: Artifact,
  extra: object = {},
): Change {
  const object = artifact.kind === 'asset' ? artifact.path : formatIdentity(artifact);
  return { actor, type, object, repository, artifact, data: { ...artifact, ...extra } };
}

export async function appendChanges(sql: Queries, changes: readonly Change[]): Promise<void> {
  if (changes.length === 0) return;
  const rows = changes.map(({ actor, type, object, data, repository, artifact, auditOnly }) => ({
    ...actor,
    type,
    object,
    data,
    repositoryId: auditOnly ? null : repository?.id,
    repository: repository?.name,
    artifactId: artifact?.id,
    guard: artifact && objectOf(artifact),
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
  await Promise.all([appending, rows.some((row) => row.repositoryId) && notify(sql, NEW_EVENTS)]);
}
