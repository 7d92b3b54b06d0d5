import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT, run } from './run.js';

function packagesIn(lockfile) {
  const path = join(ROOT, lockfile);
  return existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')).packages : {};
}

/** npm writes its record of node_modules last, so an install that was cut short has none. */
function areInstalled() {
  const installed = packagesIn('node_modules/.package-lock.json');
  return Object.entries(packagesIn('package-lock.json')).every(([path, { version, optional }]) => {
    if (path === '') return true;
    return installed[path] ? installed[path].version === version && existsSync(join(ROOT, path)) : optional;
  });
}

export function installDependencies() {
  if (areInstalled()) return;
  // The npm that started us passes on its own settings, such as --global, --dry-run or --omit=dev.
  const local = ['--include=dev', '--global=false', '--dry-run=false'];
  run(['npm', 'ci', '--ignore-scripts', '--no-audit', '--no-fund', ...local]);
}
