import { visit } from 'jsonc-parser';
import { z } from 'zod';
import { SluiceError } from '../errors.js';
import { MAX_MANIFEST_BYTES } from '../limits.js';
import { toStrictJson } from '../typed-json.js';
import { type IdentityField, identityProblem, type PackageIdentity } from './identity.js';
import { quote } from '../quote.js';

export const MANIFEST_NAME = 'upack.json';

export interface Manifest {
  identity: PackageIdentity;
  /** The whole manifest as strict JSON. Store it as text: it may hold an escaped NUL, which `jsonb` refuses. */
  json: string;
}

/** A top-level key with its value. The content of an object or array is left out. */
type Member = [key: string, value: unknown];

export function parseManifest(bytes: Uint8Array): Manifest {
  const json = manifestJson(bytes);
  const members = membersOf(json);
  const identity = {
    name: readField(members, 'name'),
    group: readField(members, 'group'),
    version: readField(members, 'version'),
  };
  return { identity, json };
}

/** A manifest's object as strict JSON text, before its identity is checked. */
export function manifestJson(bytes: Uint8Array): string {
  let json: string;
  try {
    json = toStrictJson(bytes, MANIFEST_NAME, MAX_MANIFEST_BYTES);
  } catch (error) {
    if (!(error instanceof SluiceError)) throw error;
    const reason = error.reason === 'too_large' ? 'limit_exceeded' : 'manifest_invalid';
    throw new SluiceError(reason, error.message, { details: error.details });
  }
  if (json.startsWith('{')) return json;
  throw new SluiceError('manifest_invalid', `${MANIFEST_NAME} must hold a JSON object with "name" and "version".`);
}

function significantDigits(number: string): string {
  return number
    .replace(/e.*|\D/gi, '')
    .replace(/^0+/, '')
    .replace(/(?<=[1-9])0+$/, '');
}

/** A stored manifest for an answer. A number that would come out of `JSON.parse` with other digits becomes a string. */
export function showManifest(json: string): Record<string, unknown> {
  const exact = json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.e+-]*/gi, (token) =>
    token.startsWith('"') || significantDigits(token) === significantDigits(String(Number(token)))
      ? token
      : `"${token}"`,
  );
  return z.record(z.string(), z.unknown()).parse(JSON.parse(exact));
}

/** For a package with no payload: a virtual one lists in `contents` what a server is to assemble. */
export function checkNotVirtual({ json }: Manifest): void {
  if (!membersOf(json).some(([key, value]) => key === 'contents' && value !== null)) return;
  const cause = `${MANIFEST_NAME} has "contents" and there is nothing under package/`;
  throw new SluiceError('manifest_invalid', `Virtual packages are not assembled: ${cause}. Pack the content itself.`);
}

/** Unlike `JSON.parse`, this shows a key that is given twice. */
function membersOf(json: string): Member[] {
  const members: Member[] = [];
  let key = '';
  let depth = 0;
  const add = (value: unknown): void => {
    if (depth === 1) members.push([key, value]);
  };
  const open = (): void => {
    add({});
    depth++;
  };
  const close = (): void => {
    depth--;
  };
  visit(json, {
    onObjectProperty: (property) => void (key = property),
    onLiteralValue: add,
    onObjectBegin: open,
    onArrayBegin: open,
    onObjectEnd: close,
    onArrayEnd: close,
  });
  return members;
}

function readField(members: Member[], field: IdentityField): string {
  const refusal = (problem: string): SluiceError =>
    new SluiceError('manifest_invalid', `In ${MANIFEST_NAME}, "${field}" ${problem}.`, { details: { field } });

  const values = new Set(members.filter(([key]) => key === field).map(([, value]) => value));
  if (values.size > 1) throw refusal('is given more than once, with different values');
  const [value = null] = values;
  if (value === null) {
    const [lookalike, itsValue] = members.find(([key]) => key !== field && key.trim().toLowerCase() === field) ?? [];
    if (field === 'group' && (itsValue ?? '') === '') return '';
    const problem = field === 'group' ? 'must be in lower case' : 'is required';
    throw refusal(lookalike === undefined ? problem : `${problem}; rename the key ${quote(lookalike)}`);
  }
  if (typeof value !== 'string') throw refusal('must be a string, in quotes');
  const problem = identityProblem(field, value);
  if (problem !== undefined) throw refusal(value === '' ? problem : `${problem}, but is ${quote(value)}`);
  return value;
}
