import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import type { z } from 'zod';
import { NewProperties } from '../shared/api/properties.js';
import { MAX_JSON_BYTES } from '../shared/limits.js';
import { plainMessage } from '../shared/plain-messages.js';
import { usageError } from './exit.js';

export interface PropertyFlags {
  label?: string[];
  meta?: string[];
  metadataFile?: string;
}

/** For an option that may be given several times. */
export function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}

export function checked<Schema extends z.ZodType>(schema: Schema, value: unknown, what: string): z.output<Schema> {
  const result = schema.safeParse(value, { error: plainMessage });
  if (result.success) return result.data;
  const problems = result.error.issues.map(
    ({ path, message }) => `${path.length > 0 ? `"${path.join('.')}"` : 'It'} ${message}.`,
  );
  throw usageError(`Cannot use ${what}. ${problems.slice(0, 3).join(' ')}`);
}

/** Reads a JSON object from a file as people type and save it. */
export async function readJsonObject(file: string): Promise<object> {
  const { toStrictJson } = await import('../shared/typed-json.js');
  const bytes = await buffer(createReadStream(file, { end: MAX_JSON_BYTES })).catch((error: unknown) => {
    throw error instanceof Error ? Object.assign(error, { path: file }) : error;
  });
  const value: unknown = JSON.parse(toStrictJson(bytes, file));
  if (typeof value === 'object' && value !== null && !Array.isArray(value)) return value;
  throw usageError(`${file} must hold a JSON object.`);
}

/** `KEY=VALUE` is always text, so that a commit such as 1234e56 stays one. `KEY:=JSON` is any other value. */
function parseAssignment(text: string): [string, unknown] {
  const [, key, colon, value] = /^([^=]+?)(:?)=(.*)$/s.exec(text) ?? [];
  if (key === undefined || value === undefined) throw usageError(`Write "${text}" as KEY=TEXT or KEY:=JSON.`);
  try {
    return [key, colon ? JSON.parse(value) : value];
  } catch {
    throw usageError(`The value of ${key} is not JSON. For text, write ${key}=TEXT.`);
  }
}

/** An assignment beats the file. */
export async function readProperties({ label, meta = [], metadataFile }: PropertyFlags): Promise<NewProperties> {
  const saved = metadataFile === undefined ? undefined : await readJsonObject(metadataFile);
  const metadata = meta.length > 0 ? { ...saved, ...Object.fromEntries(meta.map(parseAssignment)) } : saved;
  return checked(NewProperties, { labels: label, metadata }, 'these properties');
}
