import type { Section } from '../../ops/figures.js';
import { sectionInNamespaces } from './results.js';

/** Rollouts to many watchers. */
export function fleet(): Promise<Section> {
  return sectionInNamespaces(new URL('fleet-cases.js', import.meta.url));
}
