import { z } from 'zod';
import { isReason, SluiceError } from './errors.js';
import { plainMessage } from './plain-messages.js';

const MAX_PROBLEMS = 10;
const MAX_PROBLEM_LENGTH = 300;

/** Parses a caller's input, or refuses it with a message that names each wrong field. */
export function parseInput<Schema extends z.ZodType>(schema: Schema, input: unknown, what: string): z.output<Schema> {
  // An error map takes zod off its compiled path, so it is used only once something is known to be wrong.
  const quick = z.safeParse(schema, input);
  if (quick.success) return quick.data;
  const result = z.safeParse(schema, input, { error: plainMessage });

  const issues = (result.error ?? quick.error).issues.slice(0, MAX_PROBLEMS);
  const problems = issues.map((issue) => ({
    field: z.core.toDotPath(issue.path).slice(0, MAX_PROBLEM_LENGTH).toWellFormed(),
    message: issue.message.slice(0, MAX_PROBLEM_LENGTH).toWellFormed(),
  }));
  const reason = issues.map((issue): unknown => issue.code === 'custom' && issue.params?.reason).find(isReason);
  const text = problems.map(({ field, message }) => `${field ? `"${field}"` : `The ${what}`} ${message}.`).join(' ');
  throw new SluiceError(reason ?? 'invalid_request', text, { details: { problems } });
}

/** Percent-decodes once. Unlike `URLSearchParams` it refuses what it cannot decode, which would name another file. */
export function percentDecode(text: string, what: 'path' | 'query'): string {
  try {
    return text.includes('%') ? decodeURIComponent(text) : text;
  } catch {
    const message = `The URL's ${what} is not percent-encoded UTF-8. Write a literal "%" as %25.`;
    throw new SluiceError(what === 'path' ? 'invalid_path' : 'invalid_request', message);
  }
}

/** A name that is given several times has an array, which only a schema that expects one lets through. */
export function parseQuery(search: string): Record<string, string | string[]> {
  if (search === '') return {};
  const query = new Map<string, string | string[]>();
  for (const pair of search.replaceAll('+', ' ').split('&')) {
    if (pair === '') continue;
    const [name = '', ...rest] = pair.split('=').map((part) => percentDecode(part, 'query'));
    const [earlier, value] = [query.get(name), rest.join('=')];
    if (Array.isArray(earlier)) earlier.push(value);
    else query.set(name, earlier === undefined ? value : [earlier, value]);
  }
  return Object.fromEntries(query);
}
