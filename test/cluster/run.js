// Starts Ceph, and runs this folder's tests against it, and with them the transfer tests on an S3 store.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { startCeph } from '#ops/drills/ceph.js';
import { withWorkspace } from '#ops/processes/workspace.js';

const own = readdirSync('test/cluster').flatMap((name) => (name.endsWith('.test.js') ? `test/cluster/${name}` : []));
const transfers = [
  'uploads/sessions',
  'sdk/sdk',
  'faults/sdk-uploads',
  'catalog/packages',
  'downloads/deltas',
  'downloads/entries',
  'faults/package-content',
  'faults/checked-reads',
  'faults/site-access',
].map((name) => `test/${name}.test.js`);
const files = process.argv.length > 2 ? process.argv.slice(2) : [...own, ...transfers];

process.exitCode = await withWorkspace(async (workspace) => {
  const { env } = await startCeph(workspace);
  const tap = spawn('npx', ['tap', '--jobs=2', '--timeout=400', ...files], {
    stdio: 'inherit',
    env: { ...process.env, TEST_S3: JSON.stringify(env) },
  });
  return (await once(tap, 'exit'))[0] ?? 1;
});
