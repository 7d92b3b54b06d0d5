import { sep } from 'node:path';

export interface Pattern {
  /** The folder before the first wildcard. Matches keep their paths from here on. */
  base: string;
  segments: string[];
}

/** Gives undefined for a path with no `*` or `?`. */
export function parsePattern(text: string): Pattern | undefined {
  const all = text.replaceAll(sep, '/').split('/');
  const first = all.findIndex((segment) => /[*?]/.test(segment));
  if (first < 0) return undefined;
  const segments = all.slice(first).filter(Boolean);
  return { base: first === 0 ? '.' : `${all.slice(0, first).join('/')}/`, segments };
}

/** As in a shell, a wildcard does not match a leading dot. */
export function matchesName(segment: string, name: string): boolean {
  if (name.startsWith('.') && !segment.startsWith('.')) return false;
  const wanted = Array.from(segment.normalize('NFC'));
  const given = Array.from(name.normalize('NFC'));
  // Going back only to the latest star keeps this quadratic, where a regular expression could take exponential time.
  let [at, star, resumeAt] = [0, -1, 0];
  for (let next = 0; next < given.length;) {
    if (wanted[at] === '*') [star, resumeAt] = [at++, next];
    else if (wanted[at] === '?' || wanted[at] === given[next]) [at, next] = [at + 1, next + 1];
    else if (star >= 0) [at, next] = [star + 1, ++resumeAt];
    else return false;
  }
  return wanted.slice(at).every((character) => character === '*');
}

/** Whether the path `names` matches; with `asFolder`, whether something beneath it could. `**` is any depth. */
export function matchesPath(segments: string[], names: string[], asFolder = false): boolean {
  const pastStars = (at: number): number[] => (segments[at] === '**' ? [at, ...pastStars(at + 1)] : [at]);
  let places = new Set(pastStars(0));
  for (const name of names) {
    const moved = [...places].filter((at) => matchesName(segments[at] ?? '', name));
    places = new Set(moved.flatMap((at) => pastStars(segments[at] === '**' ? at : at + 1)));
  }
  return asFolder ? [...places].some((at) => at < segments.length) : places.has(segments.length);
}
