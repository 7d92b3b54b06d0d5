// `npm run bench [-- SECTION...]` rewrites tables of docs/performance.md. Any other word picks rows of the first, and only prints.
// `npm run bench -- neighbours NAME...` runs only those of its entries, and only prints.
import { type Section, writeSection } from '../../ops/figures.js';
import { installing } from '../installs/client.js';
import { deltas } from '../installs/deltas.js';
import { fleet } from '../installs/fleet.js';
import { links } from '../links/index.js';
import { neighbours } from '../neighbours/index.js';
import { SITES } from '../sites/index.js';
import { backups } from './backups.js';
import { catalog } from './catalog.js';
import { collecting } from './collecting.js';
import { footprint } from './footprint.js';
import { groups } from './groups.js';
import { migration } from './migration.js';
import { packing } from './packing.js';
import { peers } from './peers.js';
import { s3 } from './s3.js';
import { SHARING } from './sharing.js';

const SECTIONS = new Map<string, () => Promise<Section>>(
  Object.entries({
    peers,
    s3,
    footprint,
    links,
    ...SHARING,
    catalog,
    groups,
    packing,
    deltas,
    installing,
    fleet,
    ...SITES,
    collecting,
    backups,
    migration,
    neighbours,
  }),
);

function print({ lines, met }: Section): void {
  console.log(lines.join('\n'));
  if (!met) process.exitCode = 1;
}

const words = process.argv.slice(2);
const [first, ...rest] = words;

if (first === 'neighbours' && rest.some((word) => !SECTIONS.has(word))) {
  print(await neighbours(rest));
} else {
  for (const name of words.length > 0 ? words : SECTIONS.keys()) {
    const measure = SECTIONS.get(name);
    const section = await (measure ? measure() : peers(new RegExp(name, 'i')));
    print(section);
    if (measure) await writeSection('performance.md', name, section);
  }
}
