import type { ChildProcess } from 'node:child_process';
import { addAbortListener, once } from 'node:events';

export interface StopRule {
  when: AbortSignal;
  signal: NodeJS.Signals;
  /** How long the child may take before it is killed. */
  graceMs: number;
}

/** Waits for a child's end, which `stop` can bring about, and says how it ended. */
export async function ending(child: ChildProcess, stop: StopRule): Promise<string> {
  let deadline: NodeJS.Timeout | undefined;
  const listener = addAbortListener(stop.when, () => {
    child.kill(stop.signal);
    deadline = setTimeout(() => child.kill('SIGKILL'), stop.graceMs);
  });
  try {
    await once(child, 'exit');
    return child.signalCode ? `was ended by ${child.signalCode}` : `exited with status ${String(child.exitCode)}`;
  } finally {
    listener[Symbol.dispose]();
    clearTimeout(deadline);
  }
}
