import { readFile } from 'node:fs/promises';
import { PRODUCTION } from './world.js';

/** The production code, with one passage of a built module replaced. */
export async function codeWithout(module, passage, replacement) {
  const url = import.meta.resolve(module);
  const parts = (await readFile(new URL(url), 'utf8')).split(passage);
  if (parts.length !== 2) throw new Error(`${module} does not have ${passage} exactly once.`);
  const source = parts.join(replacement).replace(/(?<=from ')\.[^']+/g, (path) => new URL(path, url).href);
  return { ...PRODUCTION, ...(await import(`data:text/javascript,${encodeURIComponent(source)}`)) };
}
