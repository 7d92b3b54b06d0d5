import type { SluiceClient } from '../../sdk/node/client.js';
import type { RetryOptions } from '../../sdk/options.js';
import { CANCEL_TIMEOUT_MS, type PutOptions } from '../../sdk/uploads/put.js';
import type { Published } from '../../sdk/uploads/session.js';
import type { Upload, UploadTarget } from '../../shared/api/uploads.js';

export interface Place {
  repository: string;
  target: UploadTarget;
}

/** One file or pipe on its way to one name. */
export interface Job extends Place {
  client: SluiceClient;
  /** A path, or "-". */
  source: string;
  options: PutOptions & { signal: AbortSignal };
  note: (line: string) => void;
}

/** `uploadId` is set when it went through a session. */
export type Uploaded = Published & { uploadId?: string | undefined };

export function retrying({ options }: Job): RetryOptions & { retry: true } {
  const { signal, onRetry, onWait } = options;
  return { signal, onRetry, onWait, retry: true };
}

export function sessionOf(job: Job, id: string): Promise<Upload> {
  return job.client.api.getUpload({ repository: job.repository, id }, retrying(job));
}

/** Cancels a session that nothing will continue, also after Ctrl+C. One that cannot be reached expires by itself. */
export async function abandon({ client, repository }: Job, id: string): Promise<void> {
  await client.cancel(repository, id, AbortSignal.timeout(CANCEL_TIMEOUT_MS)).catch(() => undefined);
}
