import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { unlessMissing } from '../../shared/errors.js';
import { writeDurably, writeSecretFile } from '../../shared/node/files.js';
import { shellWord } from '../../shared/shell.js';
import { CliError, usageError } from '../exit.js';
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

/** False if it is still starting when the time is up. */
async function untilStarted({ unit, settingsFile, readyLine }: Service, signal: AbortSignal): Promise<boolean> {
  const show = (property: string): Promise<string> => run('systemctl', 'show', '--value', '--property', property, unit);
  const [startedAt, invocation] = [performance.now(), await show('InvocationID')];
  const log = (): Promise<string> =>
    run('journalctl', '--quiet', '--output=cat', `_SYSTEMD_INVOCATION_ID=${invocation}`);
  while (performance.now() - startedAt < START_MS) {
    await sleep(LOOK_MS, undefined, { signal });
    if ((await show('SubState')) !== 'running' || (await show('InvocationID')) !== invocation) {
      await run('systemctl', 'disable', '--now', unit);
      const said = await run('journalctl', '--quiet', '--output=cat', `--lines=${LOG_LINES}`, `--unit=${unit}`);
      throw new CliError(
        'service_failed',
        `${unit} does not start, so it is disabled. Its settings are in ${settingsFile}, and its log ends:\n${said}`,
      );
    }
    if (readyLine ? readyLine.test(await log()) : performance.now() - startedAt > STEADY_MS) return true;
  }
  return false;
}

/** Writes the files, and starts the unit anew. Says whether it is ready. */
export async function installService(service: Service, signal: AbortSignal): Promise<boolean> {
  const { unit, text, settingsFile, settings } = service;
  await writeSecretFile(
    settingsFile,
    withSettings((await unlessMissing(readFile(settingsFile, 'utf8'))) ?? '', settings),
  );
  await writeDurably(join(UNITS_FOLDER, unit), text, 0o644);
  await run('systemctl', 'daemon-reload');
  await run('systemctl', 'enable', unit);
  await run('systemctl', 'restart', unit);
  return untilStarted(service, signal);
}

export async function removeService(unit: string): Promise<void> {
  const path = join(UNITS_FOLDER, unit);
  if (!existsSync(path)) throw new CliError('not_found', `${unit} is not installed.`);
  await run('systemctl', 'disable', '--now', unit);
  await rm(path);
  await run('systemctl', 'daemon-reload');
}
