import type { Job } from 'sluice-store';
import { api, client } from '../session.js';
import type { Running } from './dialog.js';

/** Follows a job in its dialog, and stops it if the user cancels. It then rejects, with how far the job has come. */
export async function runJob(starting: Promise<Job>, { signal, report }: Running): Promise<Job> {
  const job = await starting;
  // If this fails, the job goes on, and the dialog says how it ends.
  const cancel = (): void => void api.cancelJob({ id: job.id }).catch(() => undefined);
  if (signal.aborted) cancel();
  signal.addEventListener('abort', cancel);
  return client.waitForJob(job, {
    onProgress: ({ progress }) =>
      progress && report(`${progress.done.toLocaleString()} of ${progress.total.toLocaleString()} done.`),
  });
}
