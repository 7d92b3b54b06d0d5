import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { tether } from '#ops/processes/tether.js';

/** Polls until `condition` gives something truthy, and returns that. */
export async function eventually(what, condition, timeoutMs = 60_000) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const result = await condition();
    if (result) return result;
    if (performance.now() > deadline) throw new Error(`Gave up waiting until ${what}.`);
    await sleep(25);
  }
}

/** Our environment without tap's loaders, npm's settings or the developer's own Sluice variables. */
export function cleanEnvironment(extra = {}) {
  const foreign = /^(NODE_OPTIONS$|NODE_V8_COVERAGE$|_?TAP|npm_|SLUICE_(?!POSTGRES_BIN$))/;
  return { ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !foreign.test(name))), ...extra };
}

/** Spawns with exactly this environment. tap puts its loaders into every child's, which costs each a second to start. */
export function spawnClean(program, args, options) {
  return spawn('env', [`NODE_OPTIONS=${options.env.NODE_OPTIONS ?? ''}`, program, ...args], options);
}

/** Every living process, as `{pid, parent, command}`. */
export function processTable() {
  return execFileSync('ps', ['-Aww', '-o', 'pid=,ppid=,stat=,args='], { encoding: 'utf8', maxBuffer: 2 ** 26 })
    .split('\n')
    .map((line) => /^\s*(\d+)\s+(\d+)\s+[^Z\s]\S*\s+(.*)$/.exec(line))
    .filter(Boolean)
    .map(([, pid, parent, command]) => ({ pid: Number(pid), parent: Number(parent), command }));
}

/** The pids of a process and of all its descendants, parents first. */
export function family(pid, table = processTable()) {
  return [pid, ...table.filter(({ parent }) => parent === pid).flatMap((child) => family(child.pid, table))];
}

export function allGone(pids) {
  return eventually(`processes ${pids} have ended`, () => !processTable().some(({ pid }) => pids.includes(pid)));
}

export function signalAll(pids, signal) {
  for (const pid of pids) {
    try {
      process.kill(pid, signal);
    } catch (error) {
      if (error.code !== 'ESRCH') throw error;
    }
  }
}

/**
 * Starts a program in a process group of its own. It gets SIGTERM if the test dies.
 * `exited` gives the exit status or the signal's name, once the output is complete.
 */
export function launch(program, args, { env, ...options } = {}) {
  const child = spawnClean(program, args, {
    stdio: ['ignore', 'pipe', 'pipe'],
    detached: true,
    env: cleanEnvironment(env),
    ...options,
  });
  tether(child, 'TERM');
  const output = { stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text));
  let ended = false;
  const exited = once(child, 'close').then(([status, signal]) => {
    ended = true;
    return status ?? signal;
  });

  return {
    pid: child.pid,
    stdin: child.stdin,
    output,
    exited,
    running: () => child.exitCode === null && child.signalCode === null,
    /** The first match of `pattern` on stdout. Rejects with stderr if the program ends without one. */
    printed: (pattern, timeoutMs) =>
      eventually(
        `${program} prints ${pattern}`,
        () => {
          const match = pattern.exec(output.stdout);
          if (!match && ended) throw new Error(`${program} ${args.join(' ')} ended:\n${output.stderr}`);
          return match;
        },
        timeoutMs,
      ),
    stop() {
      child.kill('SIGTERM');
      return exited;
    },
  };
}

/** Runs a program to its end: `{status, stdout, stderr}`. */
export async function runToEnd(program, args, options) {
  const { exited, output } = launch(program, args, options);
  return { status: await exited, ...output };
}
