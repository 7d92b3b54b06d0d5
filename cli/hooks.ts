import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { HookFacts } from '../sdk/node/install/switch.js';
import { onAbort } from '../sdk/timers.js';
import { formatIdentity } from '../shared/packages/identity.js';

/** Begins the command at a line on stdin, which says that `killWithUs` is in place. */
const ONCE_GUARDED = 'read -r _ && exec /bin/sh -c "$0" </dev/null';

function variablesOf({ action, installed, previous, path, current }: HookFacts): Record<string, string> {
  return {
    SLUICE_ACTION: action,
    SLUICE_REPOSITORY: installed.repository,
    SLUICE_PACKAGE: formatIdentity({ ...installed, version: undefined }),
    SLUICE_VERSION: installed.version,
    SLUICE_PREVIOUS_VERSION: previous?.version ?? '',
    SLUICE_ARTIFACT_ID: installed.id,
    SLUICE_SHA256: installed.sha256,
    SLUICE_FOLDER: path,
    SLUICE_CURRENT: current,
  };
}

/** Kills a process group if this process dies, even by SIGKILL, so that a hook does not overlap the next installer's. */
function killWithUs(group: number): () => void {
  const guard = spawn('/bin/sh', ['-c', 'read -r _ || kill -KILL "-$0"', String(group)], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  for (const each of [guard, guard.stdin]) each.on('error', () => undefined);
  return () => void guard.stdin.end('\n');
}

/**
 * Makes a hook of a shell command. Its output goes to stderr, since stdout is for the result. It does not get the key,
 * which the program that it starts would inherit.
 */
export function commandHook(
  flag: string,
  command: string,
  timeoutSeconds: number,
): (facts: HookFacts) => Promise<void> {
  return async (facts) => {
    facts.signal?.throwIfAborted();
    const { SLUICE_TOKEN, ...inherited } = process.env;
    const hasGroups = process.platform !== 'win32';
    const env = { ...inherited, ...variablesOf(facts) };
    const child = hasGroups
      ? spawn('/bin/sh', ['-c', ONCE_GUARDED, command], { detached: true, stdio: ['pipe', 2, 2], env })
      : spawn(command, { shell: true, stdio: ['ignore', 2, 2], env });
    const timeout = AbortSignal.timeout(timeoutSeconds * 1000);
    const kill = (): boolean => (hasGroups && child.pid ? process.kill(-child.pid, 'SIGKILL') : child.kill());
    const stops = [onAbort(timeout, kill), onAbort(facts.signal, kill)];
    if (hasGroups && child.pid) stops.push(killWithUs(child.pid));
    child.stdin?.on('error', () => undefined).end('\n');
    await once(child, 'exit').finally(() => stops.forEach((stop) => stop()));
    if (child.exitCode === 0) return;
    if (timeout.aborted) throw new Error(`${flag} did not end within ${timeoutSeconds} s.`);
    throw new Error(
      `${flag} ${child.signalCode ? `was ended by ${child.signalCode}` : `exited with ${child.exitCode}`}.`,
    );
  };
}
