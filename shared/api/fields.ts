import { z } from 'zod';
import { assetPathProblem } from '../asset-path.js';
import { DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, MAX_POLL_SECONDS, MAX_SLOTS, MAX_WEIGHT } from '../limits.js';

export const API = '/api/v1';
export const REPOSITORY = `${API}/repositories/{repository}`;

/** The parts that an operation leaves out unless it says otherwise. */
export const plain = { params: z.object({}), query: z.strictObject({}), body: z.undefined() } as const;
export const noContent = { status: 204, response: z.undefined() } as const;

export const Id = z.uuid();
export const Time = z.iso.datetime();
export const Sha256 = z
  .string()
  .regex(/^[0-9a-fA-F]{64}$/, 'must be a SHA-256 of 64 hexadecimal digits')
  .toLowerCase();

/** A byte count, offset or rate as answers give it. */
export const Decimal = z.string().regex(/^\d{1,16}$/, 'must be a whole number');

/** A count as requests give it: a decimal string or a JSON integer. */
export const Count = z
  .union([Decimal, z.int().nonnegative()], { error: 'must be a whole number, as digits or a JSON integer' })
  .transform(Number)
  .pipe(z.int('is too large'));

export const Rate = Count.pipe(z.int().min(1, 'must be at least 1; null, or none as a flag, lifts the cap'));
export const Slots = Count.pipe(z.int().min(1).max(MAX_SLOTS));
export const Weight = Count.pipe(z.int().min(1).max(MAX_WEIGHT));

const NAME = /^[a-z0-9][a-z0-9._-]{0,62}$/;
export const Name = z
  .string()
  .regex(NAME, 'must have 1 to 63 lower-case letters, digits, ".", "_" or "-", and begin with a letter or a digit');

export function isName(text: string): boolean {
  return NAME.test(text);
}

/** Free text that PostgreSQL can hold. */
export const Text = z
  .string()
  .refine((text) => text.isWellFormed() && !text.includes('\0'), 'must not hold NUL or a lone surrogate');

export const SingleLineText = Text.regex(/^\P{Cc}*$/u, 'must not hold a control character');

/** Why someone made a change, for its record. */
export const ChangeReason = SingleLineText.max(500);

export const JsonObject = z.record(z.string(), z.unknown());

export const AssetPath = z
  .string()
  .normalize('NFC')
  .superRefine((path, context) => {
    const message = assetPathProblem(path);
    if (message !== undefined) context.addIssue({ code: 'custom', message, params: { reason: 'invalid_path' } });
  });

export const FolderPath = z
  .string()
  .normalize('NFC')
  .refine(
    (path) => path.endsWith('/') && assetPathProblem(path.slice(0, -1)) === undefined,
    'must be a folder that ends in "/"',
  );

/** An asset's path or a package's group or `group/name`, with all that lies beneath it. */
export const PathPrefix = z
  .string()
  .normalize('NFC')
  .refine((prefix) => AssetPath.safeParse(prefix.replace(/\/$/, '')).success, 'must be a path, such as "builds/"');

/** A query parameter that may be given several times. */
export function repeatable(item: z.ZodType<string, string>, most: number): z.ZodType<string[], string | string[]> {
  return z
    .union([z.string(), z.array(z.string())])
    .transform((given) => [given].flat())
    .pipe(z.array(item).max(most));
}

export const Flag = z.union([z.boolean(), z.stringbool()], { error: 'must be true or false' });

/** An object's `version` is its `ETag`, in quotes, and is what `If-Match` compares. */
export const EditVersion = z.int();

export const inRepository = z.object({ repository: z.string() });

export const paging = z.strictObject({
  after: z.string().optional(),
  limit: Count.pipe(z.int().min(1).max(MAX_PAGE_SIZE)).default(DEFAULT_PAGE_SIZE),
});

export const waiting = z.strictObject({ waitSeconds: Count.pipe(z.int().max(MAX_POLL_SECONDS)).default(0) });

export interface Page<Item> {
  items: Item[];
  /** Give it as `after` to get the next page. Null at the end. */
  next: string | null;
}

export function pageOf<Item extends z.ZodType>(
  item: Item,
): z.ZodObject<{ items: z.ZodArray<Item>; next: z.ZodNullable<z.ZodString> }> {
  return z.object({ items: z.array(item), next: z.string().nullable() });
}

export const ErrorBody = z
  .object({
    code: z.string(),
    message: z.string(),
    requestId: z.string(),
    reason: z.string().optional(),
    details: z.record(z.string(), z.unknown()).optional(),
  })
  .meta({ id: 'Error' });
export type ErrorBody = z.output<typeof ErrorBody>;

/** An error that happened outside the request that reports it. `status` is what that request would have got. */
export const Problem = ErrorBody.omit({ requestId: true }).extend({ status: z.int() }).meta({ id: 'Problem' });
export type Problem = z.output<typeof Problem>;
