import { client } from '../session.js';
import { allViews, isActive, own, Transfer, type TransferView } from './queue.js';
import { TAB } from './tabs.js';
import { readRecords, type UploadRecord, writeRecords } from './upload-journal.js';
import { UploadTask } from './upload-task.js';

export type NewProperties = Pick<UploadRecord, 'labels' | 'metadata'>;

export interface Chosen {
  /** With none, the file is a package. */
  path: string | undefined;
  file: File;
}

let count = 0;

function nameOf({ repository, path, fileName }: Pick<UploadRecord, 'repository' | 'path' | 'fileName'>): string {
  return `${repository}/${path ?? fileName}`;
}

function shownOf(upload: UploadRecord): Pick<TransferView, 'name' | 'size' | 'upload'> {
  return { name: nameOf(upload), size: upload.size, upload };
}

/** It takes the place of whichever tab's transfer has this record. */
function hold(record: UploadRecord, file: File | undefined, doneBytes = 0): void {
  const state = file ? 'queued' : 'missing';
  const transfer: Transfer = new Transfer(
    { id: record.id, direction: 'upload', ...shownOf(record), state, doneBytes, startedAt: file ? Date.now() : 0 },
    new UploadTask(record, file, (changed) => transfer.update(shownOf(changed))),
  );
}

/** The SDK compares the file with the parts that the server has. */
export function continueUpload({ upload, doneBytes }: TransferView, file: File): void {
  if (upload) hold(upload, file, doneBytes);
}

/** A file that an unfinished upload is waiting for continues that one. */
export async function upload(repository: string, chosen: readonly Chosen[], properties?: NewProperties): Promise<void> {
  const keyOf = (target: Parameters<typeof nameOf>[0]): string =>
    `${String(target.path === undefined)} ${nameOf(target)}`;
  const stopped = new Map(
    allViews().flatMap((view) =>
      view.upload && !isActive(view) && view.state !== 'done' ? [[keyOf(view.upload), view.upload]] : [],
    ),
  );
  const records = chosen.map(({ path, file }) => {
    const target = { repository, path, fileName: file.name };
    const id = `${Date.now()}-${String(count++).padStart(9, '0')}-${TAB}`;
    const record = { id, ...target, size: file.size, ...stopped.get(keyOf(target)), ...properties };
    stopped.delete(keyOf(target));
    hold(record, file);
    return record;
  });
  await writeRecords(records);
}

async function sentBytes({ repository, sessionId }: UploadRecord): Promise<number> {
  const parts = sessionId === undefined ? [] : await client.parts(repository, sessionId).catch(() => []);
  return parts.reduce((sum, { size }) => sum + Number(size), 0);
}

export async function restoreUploads(): Promise<void> {
  const records = await readRecords();
  const held = new Set(allViews().map(({ id }) => id));
  const left = records.filter(({ id }) => !held.has(id));
  for (const record of left) hold(record, undefined);
  for (const record of left) {
    const doneBytes = await sentBytes(record);
    const transfer = own.get(record.id);
    if (transfer?.view.state === 'missing') transfer.update({ doneBytes });
  }
}
