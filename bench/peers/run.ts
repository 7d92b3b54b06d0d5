// `npm run bench [-- PATTERN]` measures Sluice beside its peers. A run of everything rewrites docs/performance.md.
import { shell } from '../programs.js';
import { catalog } from './catalog.js';
import { clientComparisons } from './clients.js';
import { collecting } from './collecting.js';
import { compare, type Result } from './comparison.js';
import { FOOTPRINTS, footprintTable, type Finding } from './footprint.js';
import { largeFileComparisons } from './large-files.js';
import { formatRow, writePerformancePage } from './report.js';
import { smallFileComparisons } from './small-files.js';
import { SHARING } from './sharing.js';
import { withStage } from './stage.js';

const ROUNDS = 5;

const [pattern] = process.argv.slice(2);
const wanted = new RegExp(pattern ?? '', 'i');

const sections: string[][] = [];
for (const [name, measure] of Object.entries({ ...SHARING, catalog, collecting })) {
  if (pattern !== undefined && pattern !== name) continue;
  const { lines, met } = await measure();
  console.log(lines.slice(1).join('\n'));
  sections.push(lines);
  if (!met) process.exitCode = 1;
  if (pattern !== undefined) process.exit();
}

await withStage(async (stage) => {
  const results: Result[] = [];
  for (const comparison of [
    ...largeFileComparisons(stage),
    ...smallFileComparisons(stage),
    ...(await clientComparisons(stage)),
  ]) {
    if (!wanted.test(comparison.work)) continue;
    const result = await compare(comparison, ROUNDS);
    console.log(formatRow(result));
    results.push(result);
  }
  const findings: Finding[] = [];
  for (const [name, measure] of Object.entries(FOOTPRINTS)) if (wanted.test(name)) findings.push(await measure(stage));
  const footprints = footprintTable(findings);
  if (findings.length > 0) console.log(footprints.slice(1).join('\n'));

  if (results.some(({ ratio, target = 0 }) => ratio < target) || findings.some(({ met }) => !met)) process.exitCode = 1;
  if (pattern !== undefined) return;
  const nginx = await shell('PATH="$PATH:/usr/sbin" nginx -v 2>&1 | cut -d " " -f 3');
  const hashing = `SHA-256 at ${Math.round(stage.large.hashRate)} MiB/s`;
  await writePerformancePage(results, [footprints, ...sections], [nginx, hashing]);
});
