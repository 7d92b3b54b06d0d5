import { z } from 'zod';
import { DEFAULT_KEY_OVERLAP_SECONDS, MAX_KEY_OVERLAP_SECONDS } from '../limits.js';
import {
  API,
  Count,
  Decimal,
  EditVersion,
  Id,
  SingleLineText,
  Name,
  noContent,
  pageOf,
  paging,
  plain,
  Time,
} from './fields.js';
import type { Operation } from './operation.js';

function isTarget(text: string): boolean {
  const url = URL.parse(text);
  return url !== null && /^https?:$/.test(url.protocol) && url.username === '' && url.password === '';
}

const settings = z.strictObject({
  url: SingleLineText.max(2000).refine(isTarget, 'must be an http or https URL with no user or password'),
  types: z.array(SingleLineText.max(100)).max(50).describe('Such as artifact.published, or artifact.*'),
  repositories: z.array(Name).max(100),
  enabled: z.boolean(),
});

export const Webhook = z
  .object({
    id: Id,
    url: z.string(),
    types: z.array(z.string()).describe('Empty for all'),
    repositories: z.array(z.string()).describe('Empty for all'),
    enabled: z.boolean(),
    paused: z.boolean().describe('By a restore. Its events are held back until an admin resumes it.'),
    cursor: z.string().describe('A cursor of the feed: all before it has been delivered or passed over'),
    failure: z
      .object({ eventId: Decimal, attempts: z.int(), message: z.string(), nextAttemptAt: Time })
      .optional()
      .describe('The event that is holding this webhook up'),
    lastDelivery: z
      .object({ eventId: Decimal, time: Time })
      .optional()
      .describe('The last event that its receiver took'),
    createdAt: Time,
    version: EditVersion,
  })
  .meta({ id: 'Webhook' });
export type Webhook = z.output<typeof Webhook>;

const WithSecret = Webhook.extend({ secret: z.string() });
const WEBHOOK = `${API}/webhooks/{id}`;
const onWebhook = {
  ...plain,
  method: 'POST',
  path: WEBHOOK,
  params: z.object({ id: Id }),
  repeat: 'runs-again',
  status: 200,
  response: Webhook,
} as const;

export const webhookOperations = {
  listWebhooks: {
    ...onWebhook,
    method: 'GET',
    path: `${API}/webhooks`,
    summary: 'List webhooks',
    params: plain.params,
    query: paging,
    response: pageOf(Webhook),
  },
  createWebhook: {
    ...plain,
    method: 'POST',
    path: `${API}/webhooks`,
    summary: 'Deliver events from now on to a URL. Only this answer holds the secret.',
    repeat: 'saved-result',
    body: settings.partial({ types: true, repositories: true, enabled: true }),
    status: 201,
    response: WithSecret,
  },
  getWebhook: { ...onWebhook, method: 'GET', summary: 'Show a webhook' },
  updateWebhook: {
    ...onWebhook,
    method: 'PATCH',
    summary: 'Change a webhook. It keeps its place in the feed.',
    conditional: true,
    body: settings.partial(),
  },
  deleteWebhook: { ...onWebhook, ...noContent, method: 'DELETE', summary: 'Delete a webhook' },
  rotateWebhookSecret: {
    ...onWebhook,
    path: `${WEBHOOK}/rotate`,
    summary: 'Make a new secret. For overlapSeconds, deliveries are signed with both.',
    repeat: 'saved-result',
    body: z.strictObject({
      overlapSeconds: Count.pipe(z.int().max(MAX_KEY_OVERLAP_SECONDS)).default(DEFAULT_KEY_OVERLAP_SECONDS),
    }),
    response: WithSecret,
  },
  testWebhook: {
    ...onWebhook,
    path: `${WEBHOOK}/test`,
    summary:
      'Send the receiver a signed event of the type webhook.test now, and say how it answered. Each call sends one.',
    response: z.object({ delivered: z.boolean(), message: z.string() }),
  },
  retryWebhook: { ...onWebhook, path: `${WEBHOOK}/retry`, summary: 'Try the failing event again now' },
  skipWebhookEvent: {
    ...onWebhook,
    path: `${WEBHOOK}/skip`,
    summary: 'Pass over the failing event',
    repeat: 'saved-result',
    query: z.strictObject({ eventId: Decimal.optional().describe('The answer is 412 if another event is failing') }),
  },
  replayWebhook: {
    ...onWebhook,
    path: `${WEBHOOK}/replay`,
    summary: 'Deliver again from a cursor of the feed, or with none from its oldest event',
    repeat: 'saved-result',
    body: z.strictObject({ after: z.string().optional() }),
  },
} as const satisfies Record<string, Operation>;
