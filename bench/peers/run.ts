// `npm run bench [-- SECTION...]` rewrites tables of docs/performance.md. Any other word picks rows of the first, and only prints.
import { type Section, writeSection } from '../../ops/figures.js';
import { catalog } from './catalog.js';
import { collecting } from './collecting.js';
import { footprint } from './footprint.js';
import { migration } from './migration.js';
import { peers } from './peers.js';
import { s3 } from './s3.js';
import { SHARING } from './sharing.js';

const SECTIONS = new Map<string, () => Promise<Section>>(
  Object.entries({ peers, s3, footprint, ...SHARING, catalog, collecting, migration }),
);

for (const name of process.argv.length > 2 ? process.argv.slice(2) : SECTIONS.keys()) {
  const measure = SECTIONS.get(name);
  const section = await (measure ? measure() : peers(new RegExp(name, 'i')));
  console.log(section.lines.join('\n'));
  if (measure) await writeSection('performance.md', name, section);
  if (!section.met) process.exitCode = 1;
}
