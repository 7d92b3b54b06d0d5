import { createHash } from 'node:crypto';
import { chmodSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT, run } from './run.js';

const RECORD = 'dist/.built';
const COMPILER_STATE = 'dist/.tsbuildinfo';
const CLIENT_CONFIG = 'cli/vite.config.js';

const at = (path) => join(ROOT, path);

function filesUnder(folder) {
  if (!existsSync(at(folder))) return [];
  return readdirSync(at(folder), { recursive: true })
    .map((name) => join(folder, name))
    .filter((path) => statSync(at(path)).isFile());
}

/** Covers the outputs too, which a bare `tsc` on another branch may have changed. */
function fingerprint(sources) {
  const hash = createHash('sha256');
  const outputs = filesUnder('dist').filter((path) => path !== RECORD);
  for (const path of ['tsconfig.json', 'package.json', 'package-lock.json', ...sources, ...outputs].sort()) {
    hash.update(`${path}\0`).update(readFileSync(at(path)));
  }
  return hash.digest('hex');
}

/** Leaves dist with exactly the output of today's sources. The compiler takes seconds even to find nothing to do. */
export function build() {
  const { include, exclude } = JSON.parse(readFileSync(at('tsconfig.json'), 'utf8'));
  const ofConsole = new Set(exclude.flatMap(filesUnder));
  const compiled = include.flatMap(filesUnder).filter((path) => /\.c?ts$/.test(path) && !ofConsole.has(path));
  const sources = [...compiled, ...ofConsole, CLIENT_CONFIG];
  if (existsSync(at(RECORD)) && readFileSync(at(RECORD), 'utf8') === fingerprint(sources)) return;

  // By itself the compiler neither deletes an output whose source is gone, nor writes again one that is missing.
  const outputs = compiled
    .filter((path) => !path.endsWith('.d.ts'))
    .flatMap((path) => ['.$1js', '.d.$1ts'].map((extension) => join('dist', path.replace(/\.(c?)ts$/, extension))));
  const keep = new Set(outputs);
  if (outputs.every((path) => existsSync(at(path)))) keep.add(COMPILER_STATE);
  for (const path of filesUnder('dist')) if (!keep.has(path)) rmSync(at(path));

  run([process.execPath, 'node_modules/typescript/bin/tsc']);
  for (const config of ['control/console/vite.config.js', CLIENT_CONFIG])
    run([process.execPath, 'node_modules/vite/bin/vite.js', 'build', '--config', config]);
  chmodSync(at('dist/cli/sluice.cjs'), 0o755);
  writeFileSync(at(RECORD), fingerprint(sources));
}
