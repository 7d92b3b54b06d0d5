import type { z } from 'zod';
import type { NewTransfer } from '../../shared/api/transfers.js';
import { SluiceError } from '../../shared/errors.js';
import type { TrafficClass } from '../../shared/traffic.js';
import {
  type ArtifactRow,
  locateAsset,
  locateById,
  locateVersion,
  openRepository,
  quarantined,
  type RepositoryAccess,
  type RepositoryRow,
} from '../catalog/index.js';
import type { Caller, TransferRow } from '../identity/index.js';
import { type Actor, jsonOrNull, only, type Queries, readClasses, type Transaction } from '../platform/index.js';
import { checkUploadTarget, describeTarget, type Publisher } from '../publishing/index.js';
import type { Admission } from '../traffic/index.js';
import { admitTransfer } from './lifecycle.js';

type Request = z.output<typeof NewTransfer>;
type Subject = Pick<TransferRow, 'artifactId' | 'target' | 'size' | 'object'>;

function locate(
  sql: Queries,
  access: RepositoryAccess,
  request: Extract<Request, { action: 'download' }>,
): Promise<ArtifactRow> {
  if (request.package) return locateVersion(sql, access, request.package);
  return request.path === undefined
    ? locateById(sql, access, request.artifactId ?? '')
    : locateAsset(sql, access, { path: request.path });
}

async function subjectOf(sql: Queries, publisher: Publisher, request: Request): Promise<Subject> {
  if (request.action === 'download') {
    const row = await locate(sql, { ...publisher, actions: ['read'] }, request);
    if (row.status === 'quarantined') throw quarantined(row);
    return { artifactId: row.id, target: null, size: row.size, object: describeTarget(row) };
  }
  // A token that names no group is for the package that has none, not for every group.
  const target =
    request.target.kind === 'asset' ? request.target : { ...request.target, group: request.target.group ?? '' };
  await checkUploadTarget(sql, publisher, target, {});
  return { artifactId: null, target, size: request.maxSize, object: describeTarget(target) };
}

export function isAtSite(request: Request): boolean {
  return request.action === 'download' && request.atSite === true;
}

async function classFor(sql: Queries, caller: Caller, wanted = caller.class): Promise<TrafficClass> {
  if (wanted === caller.class) return wanted;
  const classes = await readClasses(sql);
  if (classes[wanted].weight <= classes[caller.class].weight) return wanted;
  throw new SluiceError('permission_missing', `${caller.name} is in the class ${caller.class}, and may only lower it.`);
}

interface Creating {
  caller: Caller;
  actor: Actor;
  body: Request;
}

type Planned = Subject & { repository: RepositoryRow; class: TrafficClass };

/** What the request would create now, or its refusal. */
export async function planTransfer(sql: Queries, { caller, actor, body }: Creating): Promise<Planned> {
  const repository = await openRepository(sql, caller, body.repository);
  const subject = await subjectOf(sql, { caller, actor, repository, conditions: {} }, body);
  return { ...subject, repository, class: await classFor(sql, caller, body.class) };
}

export async function createTransfer(
  tx: Transaction,
  { caller, actor, body }: Creating,
  id: string,
  { repository, artifactId, target, size, object, class: name }: Planned,
  admission: Admission,
): Promise<TransferRow> {
  const { sql } = tx;
  const direction = body.action;
  const isAdmitted = isAtSite(body) || admission.take(size);

  const transfer = only(
    await sql<TransferRow[]>`
      insert into transfers (id, direction, state, class, key_id, principal_id, principal, repository_id, repository,
        object, artifact_id, target, size, ttl_seconds)
      values (${id}, ${direction}, 'queued', ${name}, ${caller.keyId}, ${caller.id}, ${caller.name}, ${repository.id},
        ${repository.name}, ${object}, ${artifactId}, ${jsonOrNull(target)}::text::json, ${size}, ${body.ttlSeconds})
      returning *`,
  );
  const data = { action: direction, object, class: name, ttlSeconds: body.ttlSeconds };
  tx.record({ actor, type: 'transfer.created', repository, object: id, data, auditOnly: true });
  return isAdmitted ? admitTransfer(sql, transfer) : transfer;
}
