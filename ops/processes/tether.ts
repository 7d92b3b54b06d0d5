import { type ChildProcess, spawn } from 'node:child_process';

/**
 * Makes a program that knows nothing of us end with this process, however that ends. A shell waits on a pipe that
 * only we hold open, and sends the signal when it closes.
 */
export function tether(child: ChildProcess, signal: 'INT' | 'TERM' | 'KILL'): void {
  if (child.pid === undefined) return;
  const watcher = spawn('/bin/sh', ['-c', `read _; kill -${signal} ${child.pid}`], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  child.once('exit', () => watcher.kill('SIGKILL'));
}
