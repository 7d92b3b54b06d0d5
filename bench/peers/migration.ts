import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Section, table, verdict } from '../../ops/figures.js';
import { isolated, shell } from '../../ops/processes/programs.js';
import { withWorkspace, type Workspace } from '../../ops/processes/workspace.js';
import { SluiceClient } from '../../sdk/node/index.js';
import { GiB, KiB, MiB } from '../../shared/limits.js';
import { SLUICE, startInstance } from '../../ops/instance.js';
import { expect } from './large-files.js';
import { writeLargeFile } from '../load/large-file.js';

const FILES = { few: 10_000, many: 100_000 };
const LARGE_FILES = 4;
/** What two runs of the same size differ by. */
const SAME = 1.25;

interface Run {
  seconds: number;
  mib: number;
  output: string;
}

type MigrationRuns = Record<'import' | 'again' | 'export', Run> & Partial<Record<'backup' | 'verify' | 'restore', Run>>;

interface Tree {
  root: string;
  files: number;
  bytes: number;
}

/** The first files of the installed software. No asset's name holds a backslash. */
async function realTree(root: string, files: number): Promise<Tree> {
  const names = `find /usr /opt "$PROJECT/node_modules" $MORE -type f -size -4000k -readable ! -name '*.upack' ! -path '*\\\\*' -print0 2>/dev/null | head -z -n "$FILES" || true`;
  await shell(`mkdir "$ROOT"; { ${names}; } | xargs -0 cp --parents -t "$ROOT"; sync`, {
    ROOT: root,
    FILES: String(files),
    PROJECT: process.cwd(),
    MORE: process.env.BENCH_FOLDERS ?? '',
  });
  const [count, bytes = 0] = (
    await shell(`find "$ROOT" -type f -printf '%s\\n' | awk '{ s += $1 } END { printf "%d %.0f", NR, s }'`, {
      ROOT: root,
    })
  )
    .split(' ')
    .map(Number);
  if (count !== files) throw new Error(`Only ${String(count)} files were found. Name more folders in BENCH_FOLDERS.`);
  return { root, files, bytes };
}

async function largeTree(root: string): Promise<Tree> {
  await mkdir(root);
  for (let n = 0; n < LARGE_FILES; n++) await writeLargeFile(join(root, String(n)), GiB / 2);
  return { root, files: LARGE_FILES, bytes: (LARGE_FILES * GiB) / 2 };
}

/** One throwaway installation, and the command run against it. */
async function installation(
  { directory, log, adopt }: Workspace,
  name: string,
): Promise<{
  data: string;
  stop: () => Promise<void>;
  usedBytes: () => Promise<number>;
  run: (args: string[], killWhen?: () => Promise<boolean>) => Promise<Run>;
}> {
  const data = join(directory, name);
  const { url, token, stop } = adopt(await startInstance(data, log));
  const { api } = new SluiceClient(url, () => token);
  const env = isolated({ SLUICE_BASE_URL: url, SLUICE_TOKEN: token, XDG_STATE_HOME: directory });
  return {
    data,
    stop,
    usedBytes: async () => Number((await api.getRepository({ repository: 'releases' })).usedBytes),
    async run(args, killWhen) {
      const startedAt = performance.now();
      const child = spawn(process.execPath, [SLUICE, ...args, '--json'], { env, stdio: ['ignore', 'pipe', log] });
      if (!child.stdout) throw new Error('The command has no output');
      const ended = Promise.all([text(child.stdout), once(child, 'close').then(() => performance.now())]);
      let mib = 0;
      while (child.exitCode === null && child.signalCode === null) {
        const status = await readFile(`/proc/${child.pid ?? 0}/status`, 'utf8').catch(() => '');
        mib = Math.max(mib, Math.round(Number(/VmHWM:\s+(\d+)/.exec(status)?.[1] ?? 0) / KiB));
        if (await killWhen?.()) child.kill('SIGKILL');
        await sleep(200);
      }
      const [output, endedAt] = await ended;
      if (killWhen ? child.signalCode !== 'SIGKILL' : child.exitCode !== 0)
        throw new Error(`sluice ${args.join(' ')} ended with ${String(child.exitCode)}: ${output}`);
      const seconds = (endedAt - startedAt) / 1000;
      console.log(`${name}: ${args.slice(0, 2).join(' ')}; ${seconds.toFixed(1)} s; ${mib} MiB`);
      return { seconds, mib, output };
    },
  };
}

/** Takes a tree in and out, and through a backup. The import is killed when half the bytes are in. */
async function roundTrip(workspace: Workspace, name: string, { root, files, bytes }: Tree): Promise<MigrationRuns> {
  const { data, stop, usedBytes, run } = await installation(workspace, name);
  const [out = '', vault = '', restored = ''] = ['out', 'vault', 'restored'].map((part) => `${data}-${part}`);
  // The large files go side by side, so none is in before all are.
  const killed =
    files === LARGE_FILES
      ? { seconds: 0, mib: 0 }
      : await run(['import', root, 'releases'], async () => (await usedBytes()) >= bytes / 2);
  const rest = await run(['import', root, 'releases']);
  const again = await run(['import', root, 'releases']);
  expect(again.output, '"sentBytes": "0"');
  const exported = await run(['export', 'releases', out]);
  await shell('diff -rq -x ".sluice*" "$ROOT" "$OUT"; rm -r "$OUT"; sync', { ROOT: root, OUT: out });
  const imported = { ...rest, seconds: killed.seconds + rest.seconds, mib: Math.max(killed.mib, rest.mib) };
  if (files === FILES.many) return stop().then(() => ({ import: imported, again, export: exported }));
  const backup = await run(['backup', 'create', vault, '--data', data]);
  await stop();
  const verify = await run(['backup', 'verify', vault]);
  const restore = await run(['backup', 'restore', vault, '--data', restored]);
  return { import: imported, again, export: exported, backup, verify, restore };
}

export function migration(): Promise<Section> {
  return withWorkspace(async (workspace) => {
    const at = (name: string): string => join(workspace.directory, name);
    const trees = [
      await realTree(at('few-files'), FILES.few),
      await realTree(at('many-files'), FILES.many),
      await largeTree(at('large-files')),
    ];
    const trips: ({ tree: Tree } & MigrationRuns)[] = [];
    for (const [index, tree] of trees.entries())
      trips.push({ tree, ...(await roundTrip(workspace, `sluice-${index}`, tree)) });
    const [few, many] = trips;
    if (!few || !many) throw new Error('A round is missing');

    const works = {
      import: '`import`',
      again: '`import` again',
      export: '`export`',
      backup: '`backup create`',
      verify: '`backup verify`',
      restore: '`backup restore`',
    } as const;
    const rows = (['import', 'again', 'export', 'backup', 'verify', 'restore'] as const).map((work) => [
      works[work],
      ...trips.map(({ tree, [work]: run }) => {
        if (!run) return 'not run';
        const { seconds, mib } = run;
        const rate =
          tree.files === LARGE_FILES
            ? `${Math.round(tree.bytes / MiB / seconds)} MiB/s`
            : `${Math.round(tree.files / seconds).toLocaleString('en')} files/s`;
        return work === 'again'
          ? `${seconds.toFixed(1)} s; ${mib} MiB`
          : `${seconds.toFixed(1)} s; ${rate}; ${mib} MiB`;
      }),
    ]);
    const [share, growth] = [
      many.again.seconds / many.import.seconds,
      Math.max(...(['import', 'again', 'export'] as const).map((work) => many[work].mib / few[work].mib)),
    ];
    const head = trees.map(
      ({ files, bytes }) => `${files.toLocaleString('en')} files, ${(bytes / GiB).toFixed(1)} GiB`,
    );
    return {
      lines: [
        ...table(['Time; rate; peak RSS', ...head], rows),
        '',
        `At 100,000 files the second import takes ${share.toFixed(3)} of the first one's time (target: ${verdict('under 0.1', share < 0.1)}).`,
        `Ten times the files take import or export at most ${growth.toFixed(2)} times the memory (target: ${verdict(`${SAME}`, growth <= SAME)}).`,
      ],
      met: share < 0.1 && growth <= SAME,
    };
  });
}
