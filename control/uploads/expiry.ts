import type { Database, Queries } from '../database/database.js';
import { endUpload, selectUploads, type UploadRow } from './sessions.js';

const SESSIONS_PER_TRANSACTION = 50;

async function overdue(sql: Queries): Promise<UploadRow[]> {
  return sql<UploadRow[]>`
    ${selectUploads(sql)} where not u.ended and u.expires_at < statement_timestamp()
      and not exists (select from segments where state = 'writing' and upload_id = u.id)
    limit ${SESSIONS_PER_TRANSACTION}`;
}

export async function expireUploads(database: Database): Promise<void> {
  while ((await overdue(database.reads)).length > 0) {
    await database.write(async (tx) => {
      for (const upload of await overdue(tx.sql)) await endUpload(tx, upload, 'expired');
    });
  }
}

export async function forgetEndedUploads(sql: Queries): Promise<void> {
  await sql`delete from uploads where id in (select id from uploads where ended and expires_at < now() limit 10000)`;
}
