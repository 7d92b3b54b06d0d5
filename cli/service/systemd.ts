import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { unlessMissing } from '../../shared/errors.js';
import { writeDurably } from '../../shared/node/files.js';
import { shellWord } from '../../shared/shell.js';
import { usageError } from '../exit.js';
import { withSettings } from './unit-files.js';

export const SETTINGS_FOLDER = '/etc/sluice';
const UNITS_FOLDER = '/etc/systemd/system';
const USER = 'sluice';
const LOOK_MS = 250;
/** A migration or an upgrade of the database may take longer, and goes on. */
const START_MS = 60_000;
/** A unit that prints nothing when it is ready counts as started once it has run this long. */
const STEADY_MS = 3000;
const LOG_LINES = 10;

export interface Service {
  unit: string;
  text: string;
  settingsFile: string;
  settings: Record<string, string>;
  /** Further files that only root may read, by path. */
  secrets?: Record<string, string>;
  /** What it prints once it takes requests. */
  readyLine?: RegExp;
}

async function run(program: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(program, args)).stdout.trim();
}

export async function requireSystemd(): Promise<void> {
  if (!existsSync('/run/systemd/system')) throw usageError('This machine does not run systemd.');
  if (process.getuid?.() !== 0) throw usageError('Run this as root. "sudo -E" keeps your SLUICE_ variables.');
  await mkdir(SETTINGS_FOLDER, { recursive: true, mode: 0o755 });
}

/** Creates the user that servers run as, and gives it `folder` unless that holds someone else's files. */
export async function prepareFolder(folder: string): Promise<void> {
  await run('systemd-sysusers', '--inline', `u ${USER} - Sluice`);
  // Whatever the umask is, the user must be able to pass through the folders above.
  if (!existsSync(dirname(folder))) await run('install', '-d', dirname(folder));
  await mkdir(folder, { recursive: true, mode: 0o700 });
  if ((await stat(folder)).uid === Number(await run('id', '-u', USER))) return;
  if ((await readdir(folder)).some((name) => name !== 'lost+found')) {
    throw usageError(
      `${folder} holds files of another user. If they are Sluice's, stop it and run: chown -R ${USER}: ${shellWord(folder)}`,
    );
  }
  await run('chown', `${USER}:`, folder);
}

export function readUnit(unit: string): Promise<string | undefined> {
  return readIfThere(join(UNITS_FOLDER, unit));
}

function readIfThere(path: string): Promise<string | undefined> {
  return unlessMissing(readFile(path, 'utf8'));
}

function show(unit: string, property: string): Promise<string> {
  return run('systemctl', 'show', '--value', '--property', property, unit);
}

export interface Start {
  state: 'ready' | 'starting' | 'failed';
  /** The last lines that this start has printed. */
  log: string[];
}

async function start({ unit, readyLine }: Service, signal: AbortSignal): Promise<Start> {
  await run('systemctl', 'daemon-reload');
  await run('systemctl', 'enable', unit);
  await run('systemctl', 'restart', unit);
  const [startedAt, invocation] = [performance.now(), await show(unit, 'InvocationID')];
  for (;;) {
    await sleep(LOOK_MS, undefined, { signal });
    const isRunning = (await show(unit, 'SubState')) === 'running' && (await show(unit, 'InvocationID')) === invocation;
    const said = await run('journalctl', '--quiet', '--output=cat', `_SYSTEMD_INVOCATION_ID=${invocation}`);
    const [log, waitedMs] = [said.split('\n').filter(Boolean).slice(-LOG_LINES), performance.now() - startedAt];
    if (!isRunning) return { state: 'failed', log };
    if (readyLine ? readyLine.test(said) : waitedMs > STEADY_MS) return { state: 'ready', log };
    if (waitedMs > START_MS) return { state: 'starting', log };
  }
}

/** With no text, a file is removed. */
async function writeFiles(files: ReadonlyMap<string, string | undefined>): Promise<void> {
  for (const [path, text] of files) {
    if (text === undefined) await rm(path, { force: true });
    else await writeDurably(path, text, path.startsWith(UNITS_FOLDER) ? 0o644 : 0o600);
  }
}

/** Writes the files, and starts the unit anew. If that fails, the files and the unit are put back as they were. */
export async function installService(service: Service, signal: AbortSignal): Promise<Start> {
  const { unit, text, settingsFile, settings, secrets = {} } = service;
  const files = new Map(Object.entries(secrets))
    .set(settingsFile, withSettings((await readIfThere(settingsFile)) ?? '', settings))
    .set(join(UNITS_FOLDER, unit), text);
  const earlier = new Map<string, string | undefined>();
  for (const path of files.keys()) earlier.set(path, await readIfThere(path));
  const [wasEnabled, wasActive] = [
    (await show(unit, 'UnitFileState')) === 'enabled',
    (await show(unit, 'ActiveState')) === 'active',
  ];
  await writeFiles(files);
  const started = await start(service, signal);
  if (started.state !== 'failed') return started;
  await run('systemctl', ...(wasEnabled ? ['stop'] : ['disable', '--now']), unit);
  await writeFiles(earlier);
  await run('systemctl', 'daemon-reload');
  if (wasActive) await run('systemctl', 'start', unit);
  return started;
}

export async function removeService(unit: string): Promise<void> {
  await run('systemctl', 'disable', '--now', unit);
  await rm(join(UNITS_FOLDER, unit));
  await run('systemctl', 'daemon-reload');
}
