import { z } from 'zod';
import {
  MAX_BULK_ARTIFACTS,
  MAX_LABEL_LENGTH,
  MAX_LABELS,
  MAX_METADATA_BYTES,
  MAX_METADATA_DEPTH,
  MAX_METADATA_KEYS,
} from '../limits.js';
import { ARTIFACT, artifactById, Status } from './catalog.js';
import {
  EditVersion,
  inRepository,
  JsonObject,
  SingleLineText,
  noContent,
  pageOf,
  paging,
  plain,
  repeatable,
  REPOSITORY,
  Text,
  Time,
} from './fields.js';
import type { Operation } from './operation.js';

export const Label = SingleLineText.trim().min(1, 'must not be empty').max(MAX_LABEL_LENGTH).normalize('NFC');

const Labels = z
  .array(Label)
  .max(MAX_LABELS)
  .transform((labels) => [...new Set(labels)]);

function problemIn(value: unknown, path: string[]): { path: string[]; message: string } | undefined {
  if (typeof value === 'string' && !Text.safeParse(value).success)
    return { path, message: 'must not hold NUL or a lone surrogate' };
  if (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    return { path, message: 'is too large to be kept exactly; give it as a string' };
  }
  if (typeof value !== 'object' || value === null) return undefined;
  if (path.length >= MAX_METADATA_DEPTH) return { path, message: `nests deeper than ${MAX_METADATA_DEPTH} levels` };
  for (const [key, child] of Object.entries(value)) {
    if (key === '__proto__') return { path, message: 'must not have the key __proto__' };
    const problem = problemIn(key, path) ?? problemIn(child, [...path, key]);
    if (problem) return problem;
  }
  return undefined;
}

/** The checks see the object as it came: a record schema would drop a key named `__proto__` without a word. */
export const Metadata = z
  .unknown()
  .superRefine((metadata, context) => {
    const refuse = (message: string, path: string[] = []): void =>
      context.addIssue({ code: 'custom', message, path, params: { reason: 'metadata_invalid' } });
    const problem = problemIn(metadata, []);
    if (problem) refuse(problem.message, problem.path);
    else if (typeof metadata !== 'object' || metadata === null) refuse('must be a JSON object');
    else if (Object.keys(metadata).length > MAX_METADATA_KEYS) refuse(`has more than ${MAX_METADATA_KEYS} keys`);
    else if (new TextEncoder().encode(JSON.stringify(metadata)).length > MAX_METADATA_BYTES)
      refuse(`is larger than ${MAX_METADATA_BYTES} bytes`);
  })
  .pipe(JsonObject)
  .meta({ type: 'object' });

/** Each field that is given replaces that field whole. */
export const NewProperties = z.strictObject({ labels: Labels.optional(), metadata: Metadata.optional() });
export type NewProperties = z.output<typeof NewProperties>;

export const OriginalDate = z.iso
  .datetime({ offset: true, error: 'must be a time with its zone, such as 2024-01-31T14:05:00Z' })
  .refine((time) => !(Date.parse(time) < 0), 'must not be before 1970');

/** What a new artifact is published with, in one step. One that the name holds already keeps its own. */
export const InitialProperties = NewProperties.extend({
  status: Status.optional().describe('Needs the right "promote"'),
  createdAt: OriginalDate.optional().describe('When it was first published elsewhere. A future time counts as now.'),
});
export type InitialProperties = z.output<typeof InitialProperties>;

/** The same in the query of a PUT: `label` once for each, and `metadata` as JSON. */
export const PropertiesQuery = z.strictObject({
  label: repeatable(Label, MAX_LABELS).optional(),
  metadata: z.string().optional().describe('A JSON object'),
  status: InitialProperties.shape.status,
  createdAt: InitialProperties.shape.createdAt,
});

export const Properties = z
  .object({ labels: z.array(z.string()), metadata: JsonObject, version: EditVersion })
  .meta({ id: 'Properties' });
export type Properties = z.output<typeof Properties>;

export const MetadataSchema = z
  .object({ schema: JsonObject.nullable(), indexed: z.array(z.string()), version: EditVersion })
  .meta({ id: 'MetadataSchema' });
export type MetadataSchema = z.output<typeof MetadataSchema>;

const onArtifact = { ...plain, params: artifactById, repeat: 'runs-again', status: 200 } as const;
const onSchema = {
  ...plain,
  path: `${REPOSITORY}/schema`,
  params: inRepository,
  repeat: 'runs-again',
  status: 200,
  response: MetadataSchema,
} as const;

export const propertyOperations = {
  getProperties: {
    ...onArtifact,
    method: 'GET',
    path: `${ARTIFACT}/properties`,
    summary: "Show an artifact's labels and metadata",
    public: true,
    response: Properties,
  },
  updateProperties: {
    ...onArtifact,
    method: 'PATCH',
    path: `${ARTIFACT}/properties`,
    summary: 'Replace its labels, its metadata, or both',
    conditional: true,
    body: NewProperties,
    response: Properties,
  },
  listPropertyHistory: {
    ...onArtifact,
    method: 'GET',
    path: `${ARTIFACT}/properties/history`,
    summary: 'List each version of its labels and metadata, newest first',
    query: paging,
    response: pageOf(Properties.extend({ actor: z.string(), time: Time })),
  },
  changeLabels: {
    ...plain,
    method: 'POST',
    path: `${REPOSITORY}/labels`,
    summary: 'Add and remove labels on many artifacts. If one of them is refused, none is changed.',
    repeat: 'runs-again',
    params: inRepository,
    body: z.strictObject({
      artifactIds: z.array(z.string()).min(1).max(MAX_BULK_ARTIFACTS),
      add: Labels.prefault([]),
      remove: Labels.prefault([]),
    }),
    status: 200,
    response: z.object({ changed: z.int() }),
  },
  getSchema: { ...onSchema, method: 'GET', summary: "Show a repository's metadata schema" },
  setSchema: {
    ...onSchema,
    method: 'PUT',
    summary: 'Set the JSON Schema that new and edited metadata must meet, and the fields whose text is searched',
    conditional: true,
    body: z.strictObject({
      schema: JsonObject,
      indexed: z.array(SingleLineText.min(1)).max(MAX_METADATA_KEYS).default([]),
    }),
  },
  deleteSchema: {
    ...onSchema,
    ...noContent,
    method: 'DELETE',
    summary: 'Remove the metadata schema',
    conditional: true,
  },
} as const satisfies Record<string, Operation>;
