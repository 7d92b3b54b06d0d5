// Publishes each file that DIRECTORY/index.tsv lists, and compares the result with its `expected` column:
// an identity, or the reason for refusal.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { formatIdentity } from '#shared/packages/identity.js';
import { startCluster } from '#test/cluster.js';

const [directory] = process.argv.slice(2);
const [, ...rows] = (await readFile(join(directory, 'index.tsv'), 'utf8')).trim().split('\n');
const { admin } = await startCluster(t);

t.test('every file gives its listed result', async (t) => {
  t.ok(rows.length > 0);
  for (const [file, expected] of rows.map((row) => row.split('\t'))) {
    const bytes = await readFile(join(directory, file));
    const { status, body, headers } = await admin.put('/api/v1/repositories/releases/packages/content', bytes);
    t.equal(status === 201 ? formatIdentity(body) : body.reason, expected, file);
    if (status === 201) t.same((await admin.get(headers.location)).bytes, bytes);
  }
});
