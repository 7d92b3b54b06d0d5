// Prints the folder of a Node of the current LTS line, for tests. It installs one from npm's registry if need be.
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';

const LTS = 26;

const [prefix, name] = [
  join(import.meta.dirname, '../../.tap', `node-${LTS}`),
  `node-${process.platform}-${process.arch}`,
];
const folder = join(prefix, 'node_modules', name, 'bin');
if (!existsSync(join(folder, 'node'))) {
  const args = ['install', '--prefix', prefix, '--ignore-scripts', '--no-audit', '--no-fund', `${name}@${LTS}`];
  execFileSync('npm', args, { stdio: ['ignore', 2, 2] });
}
console.log(folder);
