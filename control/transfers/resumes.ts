import type { PendingQuery, Row } from 'postgres';
import { type NamedDownload, trackDownloads, UNCERTAIN_TAIL_BYTES } from '../../shared/internal/resumes.js';
import { type GatewayHandler, gatewayHandler, type Queries } from '../platform/index.js';

const KEPT_DAYS = 7;
const KEPT_PER_PRINCIPAL = 100_000;
const FORGOTTEN_AT_ONCE = 5000;
function nameOf({ principalId, key }: NamedDownload): string {
  return `${principalId} ${key}`;
}

/** Rows are locked in the order of their keys, so that two gateways' batches cannot deadlock. */
async function recordStarts(sql: Queries, starts: readonly NamedDownload[]): Promise<void> {
  if (starts.length === 0) return;
  await sql`
    insert into named_downloads (principal_id, key, sha256, size, response_id)
    select distinct on (1, 2) "principalId", key, sha256, size, "responseId"
    from jsonb_to_recordset(${JSON.stringify(starts.toReversed())}::text::jsonb)
      as starts ("principalId" integer, key text, sha256 text, size bigint, "responseId" uuid)
    order by 1, 2
    on conflict (principal_id, key) do update set
      sha256 = excluded.sha256, size = excluded.size, response_id = excluded.response_id, received = false, sent_at = now()`;
}

/** A row that is locked is getting a newer response, which this receipt does not confirm. */
async function recordReceipts(sql: Queries, receipts: readonly NamedDownload[]): Promise<void> {
  if (receipts.length === 0) return;
  await sql`
    update named_downloads set received = true where ctid = any(array(
      select d.ctid from jsonb_to_recordset(${JSON.stringify(receipts)}::text::jsonb)
        as r ("principalId" integer, key text, "responseId" uuid),
      lateral (
        select ctid from named_downloads
        where principal_id = r."principalId" and key = r.key and response_id = r."responseId" for update skip locked) d))`;
}

/** Not if the client may hold `offset` bytes of another file under this name. A resumed download can be cut again. */
async function mayResume(sql: Queries, download: NamedDownload, offset: number): Promise<boolean> {
  const { principalId, key, sha256, responseId } = download;
  const mayHoldOffset = sql`
    principal_id = ${principalId} and key = ${key}
    and ${offset} between case when received then size - ${UNCERTAIN_TAIL_BYTES} else 0 end and size`;
  const others = await sql`
    with continued as (
      update named_downloads set response_id = ${responseId}, received = false, sent_at = now()
      where ${mayHoldOffset} and sha256 = ${sha256})
    select from named_downloads where ${mayHoldOffset} and sha256 <> ${sha256}`;
  return others.length === 0;
}

/** It takes no turn at the installation's lock, and goes on while the database has no standby. */
export const trackDownloadsHandler: GatewayHandler = gatewayHandler(trackDownloads, async (steps, { leases: sql }) => {
  const starts = steps.filter(({ step }) => step === 'start');
  const restarted = new Set(starts.map(nameOf));
  await Promise.all([
    recordStarts(sql, starts),
    recordReceipts(
      sql,
      steps.filter((each) => each.step === 'received' && !restarted.has(nameOf(each))),
    ),
  ]);
  const answers = [];
  for (const download of steps) {
    answers.push({ value: download.step !== 'resume' || (await mayResume(sql, download, download.offset)) });
  }
  return answers;
});

/** A principal with too many records loses its own oldest, and never another's. */
export async function forgetOldDownloads(sql: Queries, keptPerPrincipal = KEPT_PER_PRINCIPAL): Promise<void> {
  async function forget(condition: PendingQuery<Row[]>): Promise<void> {
    for (let count = FORGOTTEN_AT_ONCE; count === FORGOTTEN_AT_ONCE;) {
      ({ count } = await sql`
        delete from named_downloads where ctid = any(array(
          select ctid from named_downloads where ${condition} limit ${FORGOTTEN_AT_ONCE} for update skip locked))`);
    }
  }
  await forget(sql`sent_at < now() - make_interval(days => ${KEPT_DAYS})`);
  const crowded = await sql<{ id: number; cutoff: string }[]>`
    select principal_id as id, (
      select sent_at::text from named_downloads n where n.principal_id = d.principal_id
      order by n.sent_at desc offset ${keptPerPrincipal} limit 1) as cutoff
    from named_downloads d group by principal_id having count(*) > ${keptPerPrincipal}`;
  for (const { id, cutoff } of crowded)
    await forget(sql`principal_id = ${id} and sent_at <= ${cutoff}::text::timestamptz`);
}
