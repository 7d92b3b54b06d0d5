// The client in one file has no folder beside it, so its build writes these texts in here.
import { readFileSync } from 'node:fs';

function read(name: string): string {
  return readFileSync(new URL(`../../../ops/deploy/${name}`, import.meta.url), 'utf8');
}

export const TEMPLATES = {
  server: read('sluice.service'),
  site: read('sluice-site.service'),
  watcher: read('sluice-install@.service'),
};
