import type { z } from 'zod';

const TYPES: Record<string, string> = {
  string: 'text',
  number: 'a number',
  int: 'a whole number',
  boolean: 'true or false',
  array: 'a list',
  object: 'an object',
  record: 'an object',
};

const FORMATS: Record<string, string> = {
  uuid: 'an id such as 7c1d52e0-93ab-4f0e-8a41-2b6f0d9e35c7',
  datetime: 'a time such as 2030-01-31T12:00:00Z',
  date: 'a day such as 2030-01-31',
  url: 'a URL',
};

function quoted(values: readonly unknown[]): string {
  return values.map((value) => JSON.stringify(value)).join(', ');
}

function bound(origin: string, side: 'at least' | 'at most', limit: number | bigint): string {
  const unit = { string: 'character', array: 'item' }[origin];
  if (unit === undefined) return `must be ${side} ${limit}`;
  return side === 'at least' && limit === 1 ? 'must not be empty' : `must have ${side} ${limit} ${unit}s`;
}

/**
 * Says what a field must be, for a schema that has no message of its own. The phrase follows the field's name, and never
 * quotes the value, which may be a secret.
 */
export function plainMessage(issue: z.core.$ZodRawIssue): string {
  if (issue.input === undefined) return 'is required';
  switch (issue.code) {
    case 'invalid_type':
      return Array.isArray(issue.input) && issue.expected === 'string'
        ? 'must be given once, as text'
        : `must be ${TYPES[issue.expected] ?? issue.expected}`;
    case 'too_small':
      return issue.inclusive === false
        ? `must be above ${issue.minimum}`
        : bound(issue.origin, 'at least', issue.minimum);
    case 'too_big':
      return issue.inclusive === false
        ? `must be below ${issue.maximum}`
        : bound(issue.origin, 'at most', issue.maximum);
    case 'invalid_value':
      return `must be ${issue.values.length > 1 ? 'one of ' : ''}${quoted(issue.values)}`;
    case 'invalid_format':
      return `must be ${FORMATS[issue.format] ?? `in the form ${issue.format}`}`;
    case 'unrecognized_keys':
      return `has the unknown ${issue.keys.length > 1 ? 'fields' : 'field'} ${quoted(issue.keys)}`;
    case 'invalid_key':
      return `has a key that ${issue.issues[0]?.message ?? 'is not allowed'}`;
    case 'invalid_union':
      return Array.isArray(issue.options)
        ? `must be one of ${quoted(issue.options)}`
        : [...new Set(issue.errors.map(([first]) => first?.message))].join(', or ');
    default:
      return 'is not allowed';
  }
}
