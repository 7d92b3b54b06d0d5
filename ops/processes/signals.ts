const INTERRUPTED = 130;
/** One Ctrl+C arrives twice under npm: from the terminal, and passed on by npm. */
const ECHO_MS = 1000;

/** Resolves at the first SIGTERM or SIGINT. A later Ctrl+C ends the process at once. */
export function stopRequested(): Promise<void> {
  return new Promise((resolve) => {
    let first: number | undefined;
    function onSignal(signal: NodeJS.Signals): void {
      first ??= performance.now();
      if (signal === 'SIGINT' && performance.now() - first > ECHO_MS) process.exit(INTERRUPTED);
      resolve();
    }
    process.on('SIGTERM', onSignal).on('SIGINT', onSignal);
  });
}
