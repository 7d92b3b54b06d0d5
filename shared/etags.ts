export interface Conditions {
  ifMatch?: string | undefined;
  ifNoneMatch?: string | undefined;
}

export function contentTag(sha256: string): string {
  return `"sha256:${sha256}"`;
}

/** Whether an `If-Match` or `If-None-Match` list names the current tag (RFC 9110, 8.8.3.2). */
export function listsTag(list: string, current: string | undefined, comparison: 'strong' | 'weak'): boolean {
  if (current === undefined) return false;
  if (list.trim() === '*') return true;
  const tags = list.match(/(?:W\/)?"[^"]*"/g) ?? [];
  return tags.some((tag) => tag === current || (comparison === 'weak' && tag === `W/${current}`));
}

/** The header that forbids a change to something whose tag is `current`, or that does not exist yet. */
export function failedCondition({ ifMatch, ifNoneMatch }: Conditions, current: string | undefined): string | undefined {
  if (ifMatch !== undefined && !listsTag(ifMatch, current, 'strong')) return 'If-Match';
  if (ifNoneMatch !== undefined && listsTag(ifNoneMatch, current, 'weak')) return 'If-None-Match';
  return undefined;
}
