import { setTimeout as sleep } from 'node:timers/promises';
import type { Dispatcher } from 'undici';
import { eachAtOnce } from '../../shared/each.js';
import { messageOf, SluiceError } from '../../shared/errors.js';
import { beginImportItem, finishImportItem, finishImportShare } from '../../shared/internal/imports.js';
import type { ImportShare } from '../../shared/internal/jobs.js';
import { declaredSize, fetchUrl, SourceRefused } from '../../shared/node/fetch-url.js';
import { outboundAgent } from '../../shared/node/outbound.js';
import type { GatewaySettings } from '../../shared/node/settings.js';
import { HOUSEKEEPING } from '../../shared/traffic.js';
import { streamSource } from '../blobs/save.js';
import { writeBlob, type WriteParts } from '../blobs/write.js';
import { callThroughOutage, WRITE_DEADLINE_MS } from '../cluster/outage.js';
import type { Shaper } from '../shaping/shaper.js';
import type { Job } from './job.js';

const ITEMS_AT_ONCE = 4;
const PAUSES_MS = [1000, 5000];

type Item = ImportShare['items'][number];

export type ImportParts = WriteParts & { settings: Pick<GatewaySettings, 'allowedTargets' | 'ca'>; shaper: Shaper };

/** Counts as an upload in the background class. */
async function publishUrl(parts: ImportParts, job: Job, agent: Dispatcher, item: Item): Promise<void> {
  const { jobLease, principalId, signal } = job;
  const { index, path, sha256 } = item;
  const answer = await fetchUrl(agent, 'GET', item.url, signal);
  const size = declaredSize(answer);
  const lastModified = Date.parse(String(answer.headers['last-modified'])) || undefined;
  const source = streamSource(answer.body, parts.shaper.flow('upload', HOUSEKEEPING), { size, sha256 });
  const stop = (): void => source.interrupt(SluiceError.from(signal.reason));
  signal.addEventListener('abort', stop);
  try {
    await writeBlob(parts, {
      target: path === undefined ? { kind: 'package' } : { kind: 'asset', path },
      async begin(registration) {
        const { reserved } = await callThroughOutage(parts, beginImportItem, { jobLease, index, registration, size });
        return { source, reserved, principalId, signal };
      },
      commit: (content) =>
        parts.control.call(finishImportItem, { jobLease, index, result: { content, lastModified } }, WRITE_DEADLINE_MS),
    });
  } finally {
    signal.removeEventListener('abort', stop);
    answer.body.destroy();
  }
}

/** A failure of the source or of its file ends the item. One of our own ends the attempt at the job. */
async function importItem(parts: ImportParts, job: Job, agent: Dispatcher, item: Item): Promise<void> {
  const { jobLease, signal } = job;
  for (let attempt = 0; ; attempt++) {
    try {
      await publishUrl(parts, job, agent, item);
      return;
    } catch (error) {
      signal.throwIfAborted();
      const isOurs = error instanceof SluiceError;
      if (isOurs && error.status >= 500 && error.code !== 'capacity_exceeded') throw error;
      const pauseMs = isOurs || (error instanceof SourceRefused && !error.isTemporary) ? undefined : PAUSES_MS[attempt];
      if (pauseMs === undefined) {
        const result = {
          problem: messageOf(error instanceof AggregateError ? error.errors[0] : error).slice(0, 500),
        };
        await callThroughOutage(parts, finishImportItem, { jobLease, index: item.index, result });
        return;
      }
      await sleep(pauseMs, undefined, { signal });
    }
  }
}

/** Fetches a share of an import's URLs, under the same address rules as webhooks. */
export async function importUrls(parts: ImportParts, job: Job, { items }: ImportShare): Promise<void> {
  const agent = outboundAgent(parts.settings.allowedTargets, parts.settings.ca);
  await eachAtOnce(items, ITEMS_AT_ONCE, (item) => importItem(parts, job, agent, item)).finally(() => agent.destroy());
  await callThroughOutage(parts, finishImportShare, job.jobLease);
}
