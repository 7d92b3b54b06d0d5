import { statfsSync } from 'node:fs';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { diskSpace } from '#shared/node/disk-space.js';
import { eventually, launch } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';

/** A file system that counts as virtiofs does on a Mac. */
const FILE_SYSTEM = `
import sys, fusepy
class Disk(fusepy.Operations):
    def statfs(self, path): return dict(f_bsize=1048576, f_frsize=4096, f_blocks=2000, f_bfree=1000, f_bavail=1000)
fusepy.FUSE(Disk(), sys.argv[1], foreground=True)`;

t.test('free space is counted in fragments, where those are smaller than a block', async (t) => {
  const mount = scratchDirectory();
  const fuse = launch('/usr/bin/python3', ['-c', FILE_SYSTEM, mount]);
  t.teardown(() => fuse.stop());
  await eventually('it is mounted', () => {
    if (!fuse.running()) throw new Error(fuse.output.stderr);
    return statfsSync(mount).bsize === MiB;
  });
  t.has(await diskSpace(mount), { freeBytes: 1000 * 4096, blockBytes: 4096 });
});
