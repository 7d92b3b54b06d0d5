import type { Rule } from '../../shared/api/sign-in.js';

/** `*` stands for any text. Taking each piece at its first place needs no backtracking, and no regular expression. */
export function matchesPattern(pattern: string, text: string): boolean {
  const [first = '', ...pieces] = pattern.split('*');
  const last = pieces.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let position = first.length;
  for (const piece of pieces) {
    const found = text.indexOf(piece, position);
    if (found < 0) return false;
    position = found + piece.length;
  }
  return text.length - position >= last.length && text.endsWith(last);
}

/** A claim that is a list, such as `groups`, matches by any of its items. */
export function matchesRule({ claims: wanted }: Rule, claims: Readonly<Record<string, unknown>>): boolean {
  return Object.entries(wanted).every(([name, patterns]) => {
    const values = [claims[name]]
      .flat()
      .flatMap((value) => (['string', 'number', 'boolean'].includes(typeof value) ? String(value) : []));
    return [patterns].flat().some((pattern) => values.some((value) => matchesPattern(pattern, value)));
  });
}
