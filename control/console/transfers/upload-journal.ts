import { createStore, del, setMany, type UseStore, values } from 'idb-keyval';
import { z } from 'zod';
import { storageName } from '../session.js';

// The uploads that have not ended. A page cannot keep their files over a reload, but it can say which are missing.

const UploadRecord = z.object({
  /** Ids sort in the order in which the files were chosen. */
  id: z.string(),
  repository: z.string(),
  /** With none, the file is a package. */
  path: z.string().optional(),
  fileName: z.string(),
  size: z.number(),
  labels: z.array(z.string()).optional(),
  metadata: z.record(z.string(), z.unknown()).optional(),
  sessionId: z.string().optional(),
});
export type UploadRecord = z.output<typeof UploadRecord>;

let opened: UseStore | undefined;

function journal(): UseStore {
  return (opened ??= createStore(storageName('uploads'), 'uploads'));
}

export function writeRecords(records: readonly UploadRecord[]): Promise<void> {
  return setMany(
    records.map((record) => [record.id, record]),
    journal(),
  );
}

export function deleteRecord(id: string): Promise<void> {
  return del(id, journal());
}

export async function readRecords(): Promise<UploadRecord[]> {
  return z.array(UploadRecord).parse(await values(journal()));
}
