import { z } from 'zod';
import { _, Ajv2020, type CodeKeywordDefinition, type ErrorObject, type ValidateFunction } from 'ajv/dist/2020.js';
import { LRUCache } from 'lru-cache';
import { Text } from '../../../shared/api/fields.js';
import { messageOf, SluiceError } from '../../../shared/errors.js';
import { MAX_SCHEMA_BYTES, MAX_SCHEMA_DEPTH, MAX_SUBSCHEMAS } from '../../../shared/limits.js';
import { only, type Queries } from '../../platform/index.js';

type Json = Record<string, unknown>;

/**
 * Only keywords whose cost is linear. That leaves out every one that runs a regular expression (`pattern`,
 * `patternProperties`, `format`), `$ref`, which can multiply the work, and `uniqueItems`, which squares it.
 */
const PLAIN = new Set([
  ...['type', 'enum', 'const', 'required', 'minProperties', 'maxProperties', 'minItems', 'maxItems'],
  ...['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf', 'minLength', 'maxLength'],
  ...['$schema', '$id', '$comment', 'title', 'description', 'default', 'examples', 'deprecated'],
]);
const ONE_SCHEMA = new Set(['items', 'additionalProperties', 'propertyNames', 'contains', 'not', 'if', 'then', 'else']);
const MANY_SCHEMAS = new Set(['properties', 'prefixItems', 'allOf', 'anyOf', 'oneOf']);

const validators = new LRUCache<string, ValidateFunction>({ max: 200 });

export function forgetCompiledSchemas(): void {
  validators.clear();
}

function badSchema(problem: string): SluiceError {
  return new SluiceError('schema_invalid', `The schema cannot be used: ${problem.slice(0, 500).toWellFormed()}.`);
}

function requireText(key: string, value: unknown): unknown {
  if ([key, value].every((each) => typeof each !== 'string' || Text.safeParse(each).success)) return value;
  throw badSchema('it holds NUL or a lone surrogate');
}

function checkKeywords(root: Json): void {
  let count = 0;
  function visit(schema: unknown, path: string, depth: number): void {
    if (++count > MAX_SUBSCHEMAS) throw badSchema(`it has more than ${MAX_SUBSCHEMAS} parts`);
    if (typeof schema !== 'object' || schema === null) return;
    if (depth > MAX_SCHEMA_DEPTH) throw badSchema(`${path} nests deeper than ${MAX_SCHEMA_DEPTH} levels`);
    const entries: [string, unknown][] = Object.entries(schema);
    for (const [keyword, value] of entries) {
      if (ONE_SCHEMA.has(keyword)) visit(value, `${path}/${keyword}`, depth + 1);
      // Each of its rules costs an array's items as much as a subschema does.
      else if (keyword === 'dependentRequired') for (const name of Object.keys(value ?? {})) visit(true, name, depth);
      else if (MANY_SCHEMAS.has(keyword)) {
        for (const [name, child] of Object.entries(value ?? {})) visit(child, `${path}/${keyword}/${name}`, depth + 1);
      } else if (!PLAIN.has(keyword)) {
        throw badSchema(
          `${path}/${keyword} is not a supported keyword. In place of a pattern or a format, use enum or a length`,
        );
      }
    }
  }
  visit(root, 'schema', 1);
}

/** The same text for values that JSON Schema calls equal. */
function canonical(value: unknown): string {
  return JSON.stringify(value, (_key, each: unknown) =>
    typeof each === 'object' && each !== null && !Array.isArray(each)
      ? Object.fromEntries(Object.entries(each).sort(([a], [b]) => (a < b ? -1 : 1)))
      : each,
  );
}

/** Ajv's own compares a value with each allowed one: 10^8 comparisons for the longest array and the longest list. */
const ENUM: CodeKeywordDefinition = {
  keyword: 'enum',
  schemaType: 'array',
  error: { message: 'is not allowed', params: ({ schemaCode }) => _`{allowedValues: ${schemaCode}}` },
  code(context) {
    const values = z.array(z.unknown()).parse(context.schema);
    if (values.length === 0) throw new Error('enum must have at least one value');
    const isComposite = (value: unknown): boolean => typeof value === 'object' && value !== null;
    const [scalars, composites] = [new Set(values), new Set(values.filter(isComposite).map(canonical))];
    const isAllowed = (value: unknown): boolean =>
      isComposite(value) ? composites.size > 0 && composites.has(canonical(value)) : scalars.has(value);
    context.pass(_`${context.gen.scopeValue('keyword', { ref: isAllowed })}(${context.data})`);
  },
};

const metaValidator = new Ajv2020({ logger: false });

/** What JSON Schema itself does not allow in a schema. The first is the most specific. */
function metaProblems({ $schema, $id, ...schema }: Json): string[] {
  const errors = metaValidator.validateSchema(schema) === true ? [] : (metaValidator.errors ?? []);
  return errors.map((error) => describe(error, 'schema')).map(({ field, message }) => `"${field}" ${message}`);
}

/** For a new schema. One that is stored stays in force whatever the limits become. */
export function checkSchema(schema: Json): void {
  if (Buffer.byteLength(JSON.stringify(schema, requireText)) > MAX_SCHEMA_BYTES)
    throw badSchema(`it is larger than ${MAX_SCHEMA_BYTES} bytes`);
  checkKeywords(schema);
  const [problem] = metaProblems(schema);
  if (problem) throw badSchema(problem);
  compileSchema(schema);
}

/** Whatever draft a schema names, the supported keywords mean the same in all that editors write today. */
function compileSchema(whole: Json): ValidateFunction {
  const { $schema, $id, ...schema } = whole;
  try {
    return new Ajv2020({ strict: false, ownProperties: true, logger: false })
      .removeKeyword('enum')
      .addKeyword(ENUM)
      .compile(schema);
  } catch (error) {
    throw badSchema(messageOf(error));
  }
}

function describe(
  { instancePath, message = 'is not valid', params }: ErrorObject,
  root: string,
): { field: string; message: string } {
  const named: unknown = params.missingProperty ?? params.additionalProperty;
  const path = instancePath
    .split('/')
    .slice(1)
    .map((segment) => segment.replaceAll('~1', '/').replaceAll('~0', '~'));
  const field = [root, ...path, ...(typeof named === 'string' ? [named] : [])].join('.');
  if ('missingProperty' in params) return { field, message: 'is required' };
  if ('additionalProperty' in params) return { field, message: 'is not in the schema' };
  return {
    field,
    message:
      'allowedValues' in params ? `must be one of ${JSON.stringify(params.allowedValues).slice(0, 300)}` : message,
  };
}

export async function requireValidMetadata(
  sql: Queries,
  repository: { id: number; name: string; hasSchema: boolean; schemaVersion: number },
  metadata: Json = {},
): Promise<void> {
  if (!repository.hasSchema) return;
  const key = `${repository.id}/${repository.schemaVersion}`;
  let validate = validators.get(key);
  if (!validate) {
    const rows = await sql<
      { schema: Json }[]
    >`select metadata_schema as schema from repositories where id = ${repository.id}`;
    validators.set(key, (validate = compileSchema(only(rows).schema)));
  }
  if (validate(metadata)) return;
  const problems = (validate.errors ?? []).slice(0, 10).map((error) => describe(error, 'metadata'));
  const text = problems.map(({ field, message }) => `${field}: ${message}`).join('; ');
  throw new SluiceError('metadata_invalid', `The metadata does not meet the schema of ${repository.name}. ${text}.`, {
    details: { problems },
  });
}
