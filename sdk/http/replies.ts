import type { z } from 'zod';
import { ErrorBody } from '../../shared/api/fields.js';
import { MAX_JSON_BYTES, MiB } from '../../shared/limits.js';
import { SluiceHttpError, UNEXPECTED_RESPONSE } from '../errors.js';
import { parseRetryAfter } from '../../shared/http-date.js';
import type { Reply } from './attempt.js';

/** Far above a full page of any listing; it only stops an answer that never ends. */
const MAX_ANSWER_BYTES = 128 * MiB;
/** A shorter token is a typing error, and hiding it would mangle ordinary words. */
const MIN_SECRET_LENGTH = 8;

/** Gives undefined for a body that is empty, too long or not JSON. */
async function readJson(reply: Reply, maxBytes: number): Promise<unknown> {
  const decoder = new TextDecoder();
  let text = '';
  let size = 0;
  for await (const chunk of reply.body) {
    size += chunk.length;
    if (size > maxBytes) return undefined;
    text += decoder.decode(chunk, { stream: true });
  }
  return parseJson(text);
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** A header that holds an identifier; anything else there came from a stranger. */
function identifier(reply: Reply, name: string): string | undefined {
  return /^[\w.-]{1,128}$/.exec(reply.header(name) ?? '')?.[0];
}

export async function readAnswer<Schema extends z.ZodType>(reply: Reply, schema: Schema): Promise<z.output<Schema>> {
  const answer = await readJson(reply, MAX_ANSWER_BYTES);
  if (fits(schema, answer)) return answer;
  throw unexpectedAnswer(reply);
}

/** With no body to parse, the status is all that tells success from a proxy's sign-in page. */
export function requireNoContent(reply: Reply): Reply {
  if (reply.status === 204) return reply;
  reply.close();
  throw unexpectedAnswer(reply);
}

export function unexpectedAnswer(reply: Reply): SluiceHttpError {
  const message = `The answer (HTTP ${reply.status}) is not one that Sluice gives. Check the address and any proxy in between.`;
  const requestId = identifier(reply, 'x-request-id');
  return new SluiceHttpError(message, { status: reply.status, code: UNEXPECTED_RESPONSE, requestId });
}

/** Turns an answer outside 2xx into an error that quotes neither a proxy's page nor `token`. */
export async function readRefusal(reply: Reply, token: string | undefined): Promise<SluiceHttpError> {
  const { status } = reply;
  const retryAfterMs = parseRetryAfter(reply.header('retry-after'), Date.now());
  // The status decides what happens next, so a body that is cut must not turn a refusal into a retry.
  const body = ErrorBody.safeParse(await readJson(reply, MAX_JSON_BYTES).catch(() => undefined)).data;
  if (body) {
    const message =
      token && token.length >= MIN_SECRET_LENGTH ? body.message.replaceAll(token, '[secret]') : body.message;
    return new SluiceHttpError(message, { ...body, status, retryAfterMs, serverMessage: message });
  }

  const code = identifier(reply, 'x-error-code');
  const reason = identifier(reply, 'x-error-reason');
  const failure = { status, retryAfterMs, reason, requestId: identifier(reply, 'x-request-id') };
  if (code !== undefined) {
    return new SluiceHttpError(`Sluice answered HTTP ${status}: ${reason ?? code}.`, { ...failure, code });
  }
  // A browser shows a redirect as status 0.
  const message =
    status < 400
      ? "The answer is a redirect, which is never followed. Use Sluice's own address, with https:// if it has that."
      : `The answer is HTTP ${status}, and not from Sluice. Check the address and any proxy in between.`;
  return new SluiceHttpError(message, { ...failure, code: UNEXPECTED_RESPONSE });
}

/** Whether a later server may have caused this by adding a field, a value of an enum or a member of a union. */
function isAddition(issue: z.core.$ZodIssue): boolean {
  switch (issue.code) {
    case 'unrecognized_keys':
      return true;
    case 'invalid_value':
      return typeof issue.input === 'string';
    case 'invalid_union': {
      const { discriminator, input, errors } = issue;
      if (discriminator === undefined) return errors.some((member) => member.every(isAddition));
      return input instanceof Object && typeof Reflect.get(input, discriminator) === 'string';
    }
    default:
      return false;
  }
}

/**
 * Whether `answer` is what `schema` describes, apart from additions. Those are handed on as they came, so code that
 * branches on an answer's enum needs a way out for a value that it does not know.
 */
export function fits<Schema extends z.ZodType>(schema: Schema, answer: unknown): answer is z.output<Schema> {
  return schema.safeParse(answer, { reportInput: true }).error?.issues.every(isAddition) ?? true;
}
