// The builds that the benchmarks of installs and deltas move.
import { createCipheriv, createHash } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { shell } from '../../ops/processes/programs.js';
import { MiB } from '../../shared/limits.js';
import { type Instance, SLUICE } from '../../ops/instance.js';

const MODULES = fileURLToPath(new URL('../../../node_modules', import.meta.url));
const EDITED_SHARE = 0.02;

/** Runs a script in `directory`, in which `sluice` is the command, with the instance's admin key. */
export function scriptFor(
  { url, token }: Instance,
  directory: string,
): (script: string, env?: Record<string, string>) => Promise<string> {
  const own = { SLUICE_BASE_URL: url, SLUICE_TOKEN: token, XDG_STATE_HOME: directory, NODE: process.execPath, SLUICE };
  return (script, env) =>
    shell(`cd "$XDG_STATE_HOME"; sluice() { "$NODE" "$SLUICE" "$@"; }\n${script}`, { ...own, ...env });
}

export type Script = ReturnType<typeof scriptFor>;

/** This project's dependencies, all with new times. tap links to a folder outside of them, which no package may do. */
export async function copyModules(folder: string): Promise<void> {
  await shell('cp -R "$MODULES" "$TO"; rm -f "$TO/@tapjs/test/test-built/node_modules"', { MODULES, TO: folder });
}

/** Puts a line into the middle of a fiftieth of the files. The seed chooses them by their paths. */
export async function editSome(folder: string, seed: string): Promise<void> {
  const list = `${folder}.files`;
  await shell('cd "$FOLDER"; find . -type f >"$LIST"', { FOLDER: folder, LIST: list });
  const paths = (await readFile(list, 'utf8')).trim().split('\n');
  const lotOf = (path: string): number => createHash('sha256').update(seed).update(path).digest().readUInt32BE();
  const drawn = paths.map((path) => ({ path, lot: lotOf(path) })).sort((a, b) => a.lot - b.lot);
  for (const { path } of drawn.slice(0, Math.round(EDITED_SHARE * paths.length))) {
    const bytes = await readFile(join(folder, path));
    const middle = bytes.length >> 1;
    await writeFile(join(folder, path), [bytes.subarray(0, middle), `\n// ${seed}\n`, bytes.subarray(middle)]);
  }
}

/** Leaves the package as `NAME-VERSION.upack`. */
export function publish(run: Script, folder: string, name: string, version: string): Promise<string> {
  return run(
    `sluice pack "$FOLDER" --name "$NAME" --version "$VERSION" --include '.env*'; sluice publish "$NAME-$VERSION.upack" releases`,
    { FOLDER: folder, NAME: name, VERSION: version },
  );
}

/** Text that deflates to about a quarter, and never repeats itself. Each MiB named in `insertions` begins with a further line. */
export function* logText(mebibytes: number, insertions: readonly number[] = []): Generator<Buffer> {
  const random = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16));
  const phrases = Array.from({ length: 256 }, () => random.update(Buffer.alloc(18)).toString('base64'));
  for (let index = 0; index < mebibytes; index++) {
    if (insertions.includes(index)) yield Buffer.from(`an insertion at ${index} MiB\n`);
    const lots = random.update(Buffer.alloc(MiB / 8));
    let text = '';
    for (let at = 0; at < lots.length; at += 4)
      text += `${phrases[lots[at] ?? 0] ?? ''} ${lots.toString('hex', at + 1, at + 4)}\n`;
    yield Buffer.from(text, 'latin1');
  }
}

export async function secondsOf(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return (performance.now() - startedAt) / 1000;
}
