import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Section } from '../../ops/figures.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { SLUICE, startInstance } from '../../ops/instance.js';
import { median } from '../statistics.js';
import { copyModules, logText, publish, type Script, scriptFor, secondsOf } from './builds.js';
import { type Result, sectionOf } from './results.js';

const ROUNDS = 5;
const STARTS = 21;
const MOST = { installRatio: 1.3, mebibytes: 200, startRatio: 3 };
const LARGE_MIB = 5 * 1024;
const MANY_ENTRIES = 200_000;
/** Where Debian's machines are often told to find their certificates. Node then reads them at every start. */
const CERTIFICATES = '/etc/ssl/certs/ca-certificates.crt';

const BY_HAND = `
  curl -fsS -H "Authorization: Bearer $SLUICE_TOKEN" -o "$TO.upack" "$SLUICE_BASE_URL/api/v1/repositories/releases/packages/content?name=tree"
  unzip -q "$TO.upack" -d "$TO"; sync`;

/** Each round has new folders, since a disk is slower just after many files were removed. */
async function firstInstall(run: Script, directory: string): Promise<Result> {
  await copyModules(join(directory, 'tree'));
  await publish(run, 'tree', 'tree', '1.0.0');
  const timed = async (script: string, TO: string): Promise<number> => {
    await run('sync');
    return secondsOf(() => run(script, { TO }));
  };
  const rounds: { own: number; peer: number }[] = [];
  for (let round = 0; round <= ROUNDS; round++)
    rounds.push({
      peer: await timed(BY_HAND, `peer-${round}`),
      own: await timed('sluice install releases tree --to "$TO"', `own-${round}`),
    });
  await run('diff -r --no-dereference own-1/current/ peer-1/package/ >&2');
  const [own, peer] = (['own', 'peer'] as const).map((who) => median(rounds.slice(1).map((round) => round[who])));
  const ratio = (own ?? NaN) / (peer ?? NaN);
  return {
    work: 'A first install, beside `curl`, `unzip` and `sync`',
    measured: `${own?.toFixed(1) ?? ''} s against ${peer?.toFixed(1) ?? ''} s: ${ratio.toFixed(2)}`,
    target: `at most ${MOST.installRatio}`,
    met: ratio <= MOST.installRatio,
  };
}

/** `fill` writes one of two versions into the folder `content`. */
async function memory(
  run: Script,
  work: string,
  name: string,
  fill: (isChanged: boolean) => Promise<void> | void,
): Promise<Result> {
  const peak = async (words: string): Promise<number> =>
    Math.ceil(Number(await run(`/usr/bin/time -f %M -o peak "$NODE" "$SLUICE" ${words} >/dev/null; cat peak`)) / 1024);
  const peaks: Record<string, number> = {};
  await run('mkdir content');
  for (const [step, version] of Object.entries({ install: '1.0.0', delta: '2.0.0' })) {
    await fill(step === 'delta');
    peaks.pack = Math.max(
      peaks.pack ?? 0,
      await peak(`pack content --name ${name} --version ${version} -o made.upack`),
    );
    await run('sluice publish made.upack releases; rm made.upack');
    peaks[step] = await peak(`install releases ${name}@${version} --to app --keep 1`);
  }
  peaks.verify = await peak('install --to app --verify');
  await run('rm -r content app');
  return {
    work: `Peak memory at ${work}`,
    measured: Object.entries(peaks)
      .map(([step, mebibytes]) => `${step} ${mebibytes} MiB`)
      .join(', '),
    target: `under ${MOST.mebibytes} MiB`,
    met: Object.values(peaks).every((mebibytes) => mebibytes < MOST.mebibytes),
  };
}

/** A command that calls the server is more than a start, and so has no target. */
function start(directory: string, line: string, env: Record<string, string> = {}): Result {
  const words = line.split(' ');
  const most = env.SLUICE_BASE_URL ? undefined : MOST.startRatio;
  const commands = [
    [process.execPath, '-e', '0'],
    [process.execPath, SLUICE, ...words],
    [join(directory, 'sluice.exe'), ...words],
  ];
  const times = commands.map((): number[] => []);
  for (let round = 0; round < STARTS; round++) {
    for (const [index, [program = '', ...args]] of commands.entries()) {
      const startedAt = performance.now();
      execFileSync(program, args, { env });
      times[index]?.push(performance.now() - startedAt);
    }
  }
  const [bare = NaN, script = NaN, executable = NaN] = times.map(median);
  const shown = (ms: number): string => `${Math.round(ms)} ms (${(ms / bare).toFixed(1)} times)`;
  return {
    work: `\`sluice ${line}\`${env.NODE_EXTRA_CA_CERTS ? ' with `NODE_EXTRA_CA_CERTS`' : ''}`,
    measured: `Node ${Math.round(bare)} ms, the script ${shown(script)}, the executable ${shown(executable)}`,
    target: most ? `at most ${most} times` : 'none',
    met: Math.max(script, executable) / bare <= (most ?? Infinity),
  };
}

/** The client's speed and memory. */
export function installing(): Promise<Section> {
  return withWorkspace(async ({ directory, log, adopt }) => {
    const instance = adopt(await startInstance(join(directory, 'sluice'), log));
    const run = scriptFor(instance, directory);
    const content = join(directory, 'content');
    await run('sluice build-client sluice.exe');
    function manyFiles(isChanged: boolean): void {
      for (let index = 0; index < MANY_ENTRIES; index += isChanged ? 50 : 1) {
        const folder = join(content, 'node_modules', `library-${Math.floor(index / 20)}`);
        mkdirSync(folder, { recursive: true });
        writeFileSync(join(folder, `module-${index}.js`), `export default ${isChanged ? -index : index};\n`);
      }
    }
    const largeFile = (isChanged: boolean): Promise<void> =>
      writeFile(join(content, 'log'), logText(LARGE_MIB, isChanged ? [100] : []));
    const results: Result[] = [];
    for (const measure of [
      () => start(directory, '--version'),
      () => start(directory, 'install --help'),
      () => start(directory, 'install --help', { NODE_EXTRA_CA_CERTS: CERTIFICATES }),
      () => start(directory, 'ls', { SLUICE_BASE_URL: instance.url, SLUICE_TOKEN: instance.token }),
      () => firstInstall(run, directory),
      () => memory(run, '200,000 entries', 'many', manyFiles),
      () => memory(run, '5 GiB', 'large', largeFile),
    ]) {
      results.push(await measure());
      console.error(results.at(-1));
    }
    return sectionOf(results);
  });
}
