import { execFile } from 'node:child_process';
import { chmod, copyFile, mkdtemp, rename, rm, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const SCRIPT = fileURLToPath(new URL('../client/sluice.cjs', import.meta.url));
/** Node looks for its application under this name, once this fuse in it has been set. */
const [RESOURCE, FUSE] = ['NODE_SEA_BLOB', 'NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2'];

async function run(failure: string, program: string, ...args: string[]): Promise<void> {
  await promisify(execFile)(program, args).catch((cause: unknown) => {
    throw new Error(failure, { cause });
  });
}

/** Makes a copy of `node` that runs the client. That Node prepares the script itself, so it must run on this machine. */
export async function buildExecutable(out: string, node: string): Promise<void> {
  const folder = await mkdtemp(join(dirname(out), '.sluice-build-'));
  const [config, blob, executable] = [join(folder, 'sea.json'), join(folder, 'sea.blob'), join(folder, 'sluice.exe')];
  const isMac = process.platform === 'darwin';
  const unfit = `${node} cannot become a single executable. Give --node a build from nodejs.org, of 20.19 or later, for this system.`;
  try {
    const settings = { main: SCRIPT, output: blob, useCodeCache: true, disableExperimentalSEAWarning: true };
    await writeFile(config, JSON.stringify(settings));
    await copyFile(node, executable);
    await chmod(executable, 0o755);
    await run(unfit, node, '--experimental-sea-config', config);
    if (isMac) await run('codesign failed.', 'codesign', '--remove-signature', executable);
    const postject = createRequire(import.meta.url).resolve('postject/dist/cli.js');
    const place = ['--sentinel-fuse', FUSE, '--macho-segment-name', 'NODE_SEA'];
    await run(unfit, process.execPath, postject, executable, RESOURCE, blob, ...place);
    if (isMac) await run('codesign failed.', 'codesign', '--sign', '-', executable);
    await run(unfit, executable, 'help', 'install');
    await rename(executable, out);
  } finally {
    await rm(folder, { recursive: true });
  }
}
