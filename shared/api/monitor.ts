import { z } from 'zod';
import { DIRECTIONS } from '../traffic.js';
import { TrafficClass } from './access.js';
import { API, Decimal, Id, noContent, pageOf, paging, plain, Time } from './fields.js';
import type { Operation } from './operation.js';

const ActivityState = z.enum(['running', 'queued', 'paused']);

export const Activity = z
  .object({
    id: Id,
    kind: z.enum(['request', 'upload', 'transfer']).describe('A direct request, an upload session, or a transfer'),
    state: ActivityState,
    action: z.enum(DIRECTIONS),
    principal: z.string(),
    class: TrafficClass,
    repository: z.string(),
    object: z.string(),
    size: Decimal.nullable(),
    bytes: Decimal.describe('Moved by its open connections'),
    bytesPerSecond: Decimal,
    heldBack: z.boolean().describe('Whether fair sharing is slowing it, so that others get their share'),
    connections: z.int(),
    gateways: z.array(Id),
    since: Time,
  })
  .meta({ id: 'Activity' });
export type Activity = z.output<typeof Activity>;

export const StoreState = z.enum(['writable', 'read-only', 'missing']);
export type StoreState = z.output<typeof StoreState>;

const HeldTo = Decimal.nullable().describe(
  'The rate to which fair sharing limits the principals that it holds back here; null when there are none',
);

export const GatewayStatus = z
  .object({
    id: Id,
    name: z.string().describe('Its host, address and process id'),
    state: z.enum(['up', 'draining', 'silent']),
    store: StoreState.describe('As this gateway last saw it. A read-only store still serves downloads.'),
    seenAt: Time,
    freeBytes: Decimal,
    downloads: z.int(),
    uploads: z.int(),
    waiting: z.int(),
    downloadBytesPerSecond: Decimal,
    uploadBytesPerSecond: Decimal,
    leasedDownloadBytesPerSecond: Decimal.nullable().describe('Its part of the caps now; null when no cap binds it'),
    leasedUploadBytesPerSecond: Decimal.nullable().describe('Its part of the caps now; null when no cap binds it'),
    heldToDownloadBytesPerSecond: HeldTo,
    heldToUploadBytesPerSecond: HeldTo,
  })
  .meta({ id: 'Gateway' });
export type GatewayStatus = z.output<typeof GatewayStatus>;

export const SigningKey = z
  .object({ id: Id, createdAt: Time, retiredAt: Time.nullable().describe('Null for the key that signs new tokens') })
  .meta({ id: 'SigningKey' });
export type SigningKey = z.output<typeof SigningKey>;

const reading = { ...plain, method: 'GET', repeat: 'runs-again', status: 200 } as const;
const deleting = {
  ...plain,
  ...noContent,
  method: 'DELETE',
  repeat: 'runs-again',
  params: z.object({ id: Id }),
} as const;

export const monitorOperations = {
  listActivity: {
    ...reading,
    path: `${API}/admin/transfers`,
    summary: 'List what is moving or waiting, as of the last second',
    query: paging.extend({ state: ActivityState.optional() }),
    response: pageOf(Activity),
  },
  cancelActivity: {
    ...deleting,
    path: `${API}/admin/transfers/{id}`,
    summary: 'Cancel a transfer or an upload session, or cut a direct request',
  },
  listGateways: {
    ...reading,
    path: `${API}/admin/gateways`,
    summary: 'List the gateways',
    query: paging,
    response: pageOf(GatewayStatus),
  },
  listSigningKeys: {
    ...reading,
    path: `${API}/admin/signing-keys`,
    summary: 'List the keys whose transfer tokens are honoured',
    query: paging,
    response: pageOf(SigningKey),
  },
  rotateSigningKey: {
    ...plain,
    method: 'POST',
    path: `${API}/admin/signing-keys`,
    summary: 'Sign new tokens with a new key. Earlier tokens stay valid.',
    repeat: 'saved-result',
    status: 201,
    response: SigningKey,
  },
  deleteSigningKey: {
    ...deleting,
    path: `${API}/admin/signing-keys/{id}`,
    summary: 'Stop honouring the tokens of a retired key',
  },
} as const satisfies Record<string, Operation>;
