import { readFileSync } from 'node:fs';
import t from 'tap';
import { VERSION } from '#shared/version.js';

t.test('the code, the package and the changelog name the same release', async (t) => {
  t.equal(JSON.parse(readFileSync('package.json', 'utf8')).version, VERSION);
  t.equal(/^## (\d\S*)$/m.exec(readFileSync('CHANGELOG.md', 'utf8'))[1], VERSION);
});
