import { identityProblem } from './identity.js';

/** As the manifest spells it, and what it means where it parses. */
export interface Dependency {
  text: string;
  group?: string;
  name?: string;
  /** An exact version, `*` or an interval. Absent means any. */
  range?: string;
}

function isRange(text: string): boolean {
  return text === '*' || /^[[(].*[\])]$/.test(text) || identityProblem('version', text) === undefined;
}

/** Reads `name`, `group/name` or `group:name`, then optionally `:` and a version, which `:` and the package's SHA-1 may follow. */
export function parseDependency(text: string): Dependency {
  const parts = text.split(':').map((part) => part.trim());
  if (parts.length > 2 && /^[\da-f]{40}$/i.test(parts.at(-1) ?? '') && isRange(parts.at(-2) ?? '')) parts.pop();
  const range = parts.length > 1 && isRange(parts.at(-1) ?? '') ? parts.pop() : undefined;
  if (parts.length > 2) return { text };
  const segments = parts
    .filter((part, index) => index > 0 || part !== '')
    .join('/')
    .split('/');
  const [name = '', group] = [segments.pop(), segments.join('/')];
  if (identityProblem('name', name) !== undefined || identityProblem('group', group) !== undefined) return { text };
  return { text, group, name, ...(range !== undefined && { range }) };
}

/** A manifest gives `dependencies` and `tags` as an array or as one string. */
export function stringsOf(value: unknown): string[] {
  const items: unknown[] = Array.isArray(value) ? value : [value];
  return items.filter((item) => typeof item === 'string');
}
