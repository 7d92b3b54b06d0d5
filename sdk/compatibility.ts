import type { z } from 'zod';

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
