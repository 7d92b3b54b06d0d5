import { randomUUID } from 'node:crypto';
import { MAX_WEBHOOKS } from '../../../shared/limits.js';
import { type Context, type Entry, isFull, isRefused, until } from '../entry.js';
import { randomText, times, uniqueName } from '../samples.js';
import { FILE, newFile, newFiles, newRepository } from '../states.js';

const MOST_TYPES = 50;
const MOST_REPOSITORIES = 100;

interface Hook {
  id: string;
  /** The number of requests that its receiver has had. */
  requests: () => number;
}

/** The longest URL and filters. It gets the publications in `repository`. */
function largestSettings(url: string, repository: string): { url: string; types: string[]; repositories: string[] } {
  return {
    url: `${url}?${randomText(1900)}`,
    types: [...times(MOST_TYPES - 1, () => 'repository.schema-changed'), 'artifact.published'],
    repositories: times(MOST_REPOSITORIES, () => repository),
  };
}

async function newHook(context: Context, repository: string, receiver: 'hooks' | 'broken' = 'hooks'): Promise<Hook> {
  const { api, mock, sql } = context;
  const path = `/${receiver}/${uniqueName('hook')}`;
  const { id } = await api.createWebhook({ body: largestSettings(mock.url + path, repository) });
  context.afterwards(() => sql`delete from webhooks`);
  return { id, requests: () => mock.requestsTo(path) };
}

async function failingHook(context: Context): Promise<Hook> {
  const { admin, api } = context;
  const repository = await newRepository(context);
  const hook = await newHook(context, repository, 'broken');
  await admin.put(repository, FILE, new Blob(['x']));
  await until(context, async () => (await api.getWebhook({ id: hook.id })).failure !== undefined);
  return hook;
}

export const WEBHOOKS: Entry[] = [
  {
    operations: ['createWebhook', 'updateWebhook', 'getWebhook', 'rotateWebhookSecret', 'deleteWebhook'],
    async prepare(context) {
      const { api, mock } = context;
      const repository = await newRepository(context);
      return async () => {
        const { id, secret } = await api.createWebhook({ body: largestSettings(`${mock.url}/hooks/`, repository) });
        const body = largestSettings(`${mock.url}/hooks/`, repository);
        await api.updateWebhook({ id, body });
        const isChanged =
          (await api.getWebhook({ id })).url === body.url && (await api.rotateWebhookSecret({ id })).secret !== secret;
        await api.deleteWebhook({ id });
        return isChanged && isRefused(api.getWebhook({ id }), 404);
      };
    },
  },
  {
    operations: ['listWebhooks'],
    size: [MAX_WEBHOOKS, 'webhooks'],
    async prepare(context, limit) {
      const { id } = await newHook(context, (await newFile(context)).repository);
      await context.seed.copyRows(
        'webhooks',
        { id },
        times(limit - 1, () => ({ id: randomUUID() })),
      );
      return async () => isFull(await context.api.listWebhooks({ limit }), limit);
    },
  },
  {
    operations: ['testWebhook'],
    async prepare(context) {
      const { id } = await newHook(context, await newRepository(context));
      return async () => (await context.api.testWebhook({ id })).delivered;
    },
  },
  {
    operations: ['retryWebhook'],
    async prepare(context) {
      const { id, requests } = await failingHook(context);
      return async () => {
        const before = requests();
        await context.api.retryWebhook({ id });
        return until(context, () => requests() > before);
      };
    },
  },
  {
    operations: ['skipWebhookEvent'],
    singleUse: true,
    async prepare(context) {
      const { id } = await failingHook(context);
      return async () => (await context.api.skipWebhookEvent({ id })).failure === undefined;
    },
  },
  {
    operations: ['replayWebhook'],
    size: [1000, 'events'],
    singleUse: true,
    async prepare(context, size) {
      const { api } = context;
      const { next: after } = await api.listEvents({ from: 'end' });
      const { id, requests } = await newHook(context, (await newFiles(context, size)).repository);
      return async () => {
        await api.replayWebhook({ id, body: { after } });
        return until(context, () => requests() >= size);
      };
    },
  },
];
