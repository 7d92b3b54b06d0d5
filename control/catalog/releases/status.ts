import { z } from 'zod';
import { Artifact, type QuarantineFlag, type Status } from '../../../shared/api/catalog.js';
import { objectOf } from '../../../shared/api/grant-scope.js';
import { type Operations, operations } from '../../../shared/api/operations.js';
import type { StatusChange } from '../../../shared/api/releases.js';
import { SluiceError } from '../../../shared/errors.js';
import { MAX_PAGE_SIZE } from '../../../shared/limits.js';
import { quote } from '../../../shared/quote.js';
import { callerOfActor, type Holder, holds, permitted, wrappedWriteHandler } from '../../identity/index.js';
import {
  type Actor,
  FollowUp,
  only,
  type Queries,
  StoredActor,
  type Transaction,
  Walk,
  walk,
} from '../../platform/index.js';
import { type ArtifactRow, findArtifacts, recordArtifactChange, showArtifact, type VersionRow } from '../artifacts.js';
import { openArtifact } from '../locate.js';
import type { Author } from '../repositories.js';
import { requireGates, requireUnserved } from './gates.js';
import { originsOf, selectCopies } from './provenance.js';
import { readStagesHolding, settleStages, stagesHolding, stagesToppedBy } from './stage-states.js';

/** What the copies of one step may cost: each counts ten, and one more for each of its stages. */
const COST_PER_STEP = 150;

/** Setting a status is also the owner's answer to a flag. The caller has checked the rights and the stages. */
async function changeStatus(
  tx: Transaction,
  actor: Actor,
  row: ArtifactRow,
  { status, reason }: { status: Status | null; reason?: string | undefined },
): Promise<ArtifactRow> {
  const statusReason = status && (reason ?? (status === row.status ? row.statusReason : null) ?? null);
  if (status === row.status && statusReason === (row.statusReason ?? null) && !row.flagged) return row;
  await tx.sql`update artifacts set status = ${status}, status_reason = ${statusReason}, flag = null where id = ${row.id}`;
  const changed = { ...row, status, statusReason, flagged: false };
  recordArtifactChange(tx, actor, 'artifact.status-changed', changed, { status, reason });
  const action = status === 'deprecated' || status === 'quarantined' ? status : 'reinstated';
  if (row.kind === 'package') await settleStages(tx, { actor, action, reason }, await stagesHolding(tx.sql, [row.id]));
  return changed;
}

const Quarantine = z.object({ actor: StoredActor, reason: z.string().optional(), origins: Walk });
type Quarantine = z.output<typeof Quarantine>;

/** A deleted copy gets the same, since it can come back, but no event. */
async function reachCopy(
  tx: Transaction,
  { actor, reason }: Quarantine,
  caller: Holder | undefined,
  id: string,
): Promise<void> {
  const { sql } = tx;
  const copy = only(await findArtifacts<ArtifactRow & { deletedAt: Date | null }>(sql, [id], sql`true`));
  if (copy.status === 'quarantined') return;
  if (caller && holds(caller, copy.repositoryId, 'promote', objectOf(copy))) {
    if (copy.deletedAt === null) await changeStatus(tx, actor, copy, { status: 'quarantined', reason });
    else
      await sql`update artifacts set status = 'quarantined', status_reason = ${reason ?? null}, flag = null where id = ${id}`;
  } else if (!copy.flagged) {
    const flag: QuarantineFlag = { by: actor.name, time: new Date().toISOString(), reason };
    await sql`update artifacts set flag = ${JSON.stringify(flag)}::text::json where id = ${id}`;
    if (copy.deletedAt === null)
      recordArtifactChange(tx, actor, 'artifact.flagged', { ...copy, flagged: true }, { flag });
  }
}

/** Quarantines the copies where the actor may promote, and flags the others. If its key is revoked meanwhile, it flags the rest. */
export const quarantineSpread = new FollowUp('spread-quarantine', Quarantine, async (tx, quarantine) => {
  const { sql } = tx;
  const caller = await callerOfActor(sql, quarantine.actor).catch((error: unknown) => {
    if (error instanceof SluiceError) return undefined;
    throw error;
  });
  let origins: Walk | undefined = quarantine.origins;
  for (let cost = 0; origins && cost < COST_PER_STEP;) {
    const next: { rows: { id: string }[]; rest: Walk | undefined } = await walk<{ id: string; position: number }>(
      sql,
      origins,
      1,
      (id) => selectCopies(sql, sql`${id}::uuid`),
    );
    for (const { id } of next.rows) {
      await reachCopy(tx, quarantine, caller, id);
      cost += 10 + (await stagesHolding(sql, [id])).length;
    }
    origins = next.rest;
  }
  return origins && { ...quarantine, origins };
});

type StatusRequest = z.output<Operations['setStatus']['body']>;

/** A quarantine is never held up. A request whose answer was lost finds its own status, and may be repeated. */
function requireAsSeen(row: ArtifactRow, { from, status }: StatusRequest): void {
  if (!from || status === 'quarantined') return;
  const held = row.status;
  const refuse = (news: string): never => {
    throw new SluiceError('precondition_failed', `${news} Nothing was changed.`);
  };
  const isAsSeen = held === (from.status ?? null) && (row.statusReason ?? '') === (from.statusReason ?? '');
  if (held !== status && !isAsSeen) {
    const reason = row.statusReason ? `, with the reason ${quote(row.statusReason)}` : '';
    refuse(held ? `It has been ${held} since you looked${reason}.` : 'Its status has been cleared since you looked.');
  }
  if (row.flagged && !from.flagged) refuse('Another copy of its bytes has been quarantined since you looked.');
}

async function requireMeant(
  sql: Queries,
  author: Omit<Author, 'actor'>,
  row: VersionRow,
  { status, force }: { status: Status | null; force?: boolean | undefined },
): Promise<void> {
  if (status === 'deprecated') await requireUnserved(sql, author, row, force);
  // A version that is no longer passed over takes its place in each stack again.
  else if (status !== 'quarantined' && !row.corrupt)
    await requireGates(sql, author, await stagesToppedBy(sql, row.id), { ...row, status });
}

/** For an author who may promote the artifact. */
export async function setStatus(
  tx: Transaction,
  author: Author,
  row: ArtifactRow,
  request: StatusRequest,
): Promise<ArtifactRow> {
  const { actor } = author;
  requireAsSeen(row, request);
  if (row.kind === 'package') await requireMeant(tx.sql, author, row, request);
  const changed = await changeStatus(tx, actor, row, request);
  if (request.status === 'quarantined') {
    const origins = { ids: await originsOf(tx.sql, row.id), after: 0 };
    await quarantineSpread.start(tx, { actor, reason: changed.statusReason ?? undefined, origins });
  }
  return changed;
}

async function describeQuarantine(
  sql: Queries,
  caller: Holder,
  id: string,
): Promise<Pick<StatusChange, 'stages' | 'copies'>> {
  const copies = sql`
    select a.id, a.status, ${permitted(sql, caller, ['promote'])} as is_own
    from unnest(${await originsOf(sql, id)}::uuid[]) origin, lateral (${selectCopies(sql, sql`origin`)}) copy,
      lateral (select * from artifacts where id = copy.id and deleted_at is null limit 1) a`;
  const counts = await sql<{ quarantined: number; flagged: number }[]>`
    select count(*) filter (where is_own and status = 'quarantined') as quarantined,
      count(*) filter (where status is distinct from 'quarantined') as flagged
    from (${copies}) copies where id <> ${id}`;
  const stages = await readStagesHolding(sql, sql`select id from (${copies}) copies where is_own`, MAX_PAGE_SIZE);
  return { stages, copies: only(counts) };
}

export const statusHandler = wrappedWriteHandler<Operations['setStatus'], Artifact>(
  operations.setStatus,
  async (call, database, commit): Promise<StatusChange> => {
    const { actor, body } = call;
    const artifact = Artifact.parse(
      await commit(async (tx) => {
        const { repository, row } = await openArtifact(tx.sql, call, ['promote']);
        return showArtifact(await setStatus(tx, { caller: call.caller, actor, repository }, row, body));
      }),
    );
    const consequences = await database.read(call.caller.id, async (sql) =>
      body.status === 'quarantined'
        ? describeQuarantine(sql, call.caller, artifact.id)
        : { stages: await readStagesHolding(sql, sql`select ${artifact.id}::uuid`, MAX_PAGE_SIZE) },
    );
    return { ...artifact, ...consequences };
  },
);
