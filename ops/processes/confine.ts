/**
 * The command, in namespaces of its own. Nothing in them reaches a real network or outlives it. bash, as process 1,
 * reaps the orphans. It needs root on Linux.
 */
export function confined(command: readonly string[], longest: string): [program: string, args: string[]] {
  const namespaces = ['unshare', '--net', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const init = ['bash', '-c', 'PATH="$PATH:/usr/sbin"; "$@"; exit', 'confined'];
  return ['timeout', ['--foreground', '-s', 'KILL', longest, ...namespaces, ...init, ...command]];
}
