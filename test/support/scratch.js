import { spawn } from 'node:child_process';
import { chmodSync, mkdtempSync, realpathSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

// Servers may still be writing as they stop, so one try is not enough.
const REMOVE_AT_EOF = 'read _; for try in 1 2 3 4 5 6 7 8 9; do rm -rf "$0" && break; sleep 1; done';

let root;

/** A new directory that PostgreSQL's user can reach. It is removed when this process ends, also by SIGKILL. */
export function scratchDirectory() {
  if (!root) {
    root = realpathSync(mkdtempSync(join(tmpdir(), 'sluice-test-')));
    chmodSync(root, 0o711);
    const janitor = spawn('/bin/sh', ['-c', REMOVE_AT_EOF, root], {
      stdio: ['pipe', 'ignore', 'ignore'],
      detached: true,
    });
    janitor.unref();
    janitor.stdin.unref();
  }
  const directory = mkdtempSync(`${root}/`);
  chmodSync(directory, 0o711);
  return directory;
}
