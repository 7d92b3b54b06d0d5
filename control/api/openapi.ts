import { OpenAPIHono, type RouteConfig } from '@hono/zod-openapi';
import { z } from 'zod';
import { type ByteOperation, byteOperations } from '../../shared/api/bytes.js';
import { Artifact } from '../../shared/api/catalog.js';
import { ErrorBody } from '../../shared/api/fields.js';
import type { Operation } from '../../shared/api/operation.js';
import { operations } from '../../shared/api/operations.js';
import { eventOperations } from '../../shared/api/transfers.js';
import { UploadedArtifact } from '../../shared/api/uploads.js';
import { ERRORS } from '../../shared/errors.js';
import { SAVED_RESULT_DAYS } from '../../shared/limits.js';
import { takesIfMatch } from './if-match.js';

const METHODS = { GET: 'get', HEAD: 'head', POST: 'post', PUT: 'put', PATCH: 'patch', DELETE: 'delete' } as const;

const REPEATS = {
  'runs-again': 'A repeat runs again, and does no work twice.',
  'saved-result': `A repeat with the same Idempotency-Key returns the saved result, for ${SAVED_RESULT_DAYS} days.`,
};

const binary = { 'application/octet-stream': { schema: { type: 'string', format: 'binary' } } } as const;

function json(description: string, schema: z.ZodType): RouteConfig['responses'][string] {
  return { description, content: { 'application/json': { schema } } };
}

function headers(...names: string[]): z.ZodObject {
  return z.object(Object.fromEntries(names.map((name) => [name, z.string().optional()])));
}

function common(operationId: string, summary: string, repeat: Operation['repeat']): Partial<RouteConfig> {
  return { operationId, summary, description: REPEATS[repeat], 'x-repeat': repeat, security: [{ bearer: [] }] };
}

const OPTIONAL_CREDENTIAL = { security: [{ bearer: [] }, {}] };

const failure = { default: json('An error', ErrorBody) };

function describeOperation(id: string, operation: Operation): RouteConfig {
  const { method, path, summary, repeat, params, query, body, status, response } = operation;
  const taken = [
    ...(takesIfMatch(operation) ? ['If-Match'] : []),
    ...(repeat === 'saved-result' ? ['Idempotency-Key'] : []),
  ];
  const content = body instanceof z.ZodUndefined ? {} : { body: { content: { 'application/json': { schema: body } } } };
  return {
    ...common(id, summary, repeat),
    ...(operation.signsIn && { security: [] }),
    ...(operation.public && OPTIONAL_CREDENTIAL),
    method: METHODS[method],
    path,
    request: { params, query, headers: headers(...taken), ...content },
    responses: { [status]: status === 204 ? { description: 'Done' } : json('Done', response), ...failure },
  };
}

function describeBytes(
  id: string,
  { method, path, summary, params, query, response, derived }: ByteOperation,
): RouteConfig[] {
  if (id === 'uploadPart') {
    const request = { params, headers: z.object({ 'X-Checksum-Sha256': z.string() }), body: { content: binary } };
    const responses = { 204: { description: 'Accepted' }, ...failure };
    return [{ ...common(id, summary, 'runs-again'), method: 'put', path, request, responses }];
  }
  if (method === 'PUT') {
    const taken = headers('X-Checksum-Sha256', 'Content-Digest', 'If-Match', 'If-None-Match');
    const request = { params, query, headers: taken, body: { content: binary } };
    const responses = {
      201: json('Published', Artifact),
      200: json('It has these bytes already', UploadedArtifact),
      ...failure,
    };
    return [{ ...common(id, summary, 'runs-again'), method: 'put', path, request, responses }];
  }
  const reading = { ...common(id, summary, 'runs-again'), ...OPTIONAL_CREDENTIAL, method: 'get', path } as const;
  if (derived) {
    const done = response ? json('Done', response) : { description: 'Done', content: binary };
    return [{ ...reading, request: { params, query }, responses: { 200: done, ...failure } }];
  }
  const taken = headers('Range', 'If-Range', 'If-Match', 'If-None-Match', 'If-Modified-Since');
  const request = { params, query, headers: taken };
  const unchanged = { 304: { description: 'Not modified' }, ...failure };
  return [
    {
      ...reading,
      request,
      responses: {
        200: { description: 'The whole file', content: binary },
        206: { description: 'One range', content: binary },
        ...unchanged,
      },
    },
    {
      ...common(`${id}Headers`, `${summary} (headers only)`, 'runs-again'),
      ...OPTIONAL_CREDENTIAL,
      method: 'head',
      path,
      request,
      responses: { 200: { description: 'The headers of the file' }, ...unchanged },
    },
  ];
}

export function openApiDocument(): object {
  const app = new OpenAPIHono();
  const registry = app.openAPIRegistry;
  registry.registerComponent('securitySchemes', 'bearer', { type: 'http', scheme: 'bearer' });
  for (const [id, operation] of Object.entries(operations)) registry.registerPath(describeOperation(id, operation));
  for (const [id, operation] of Object.entries(eventOperations)) {
    const events = {
      description: 'Each event holds the object',
      content: { 'text/event-stream': { schema: operation.response } },
    };
    registry.registerPath({ ...describeOperation(id, operation), responses: { 200: events, ...failure } });
  }
  for (const [id, operation] of Object.entries(byteOperations)) {
    for (const route of describeBytes(id, operation)) registry.registerPath(route);
  }
  return app.getOpenAPI31Document({
    openapi: '3.1.0',
    info: { title: 'Sluice', version: '1' },
    'x-errors': Object.entries(ERRORS).map(([reason, [code, status]]) => ({ code, reason, status })),
  });
}
