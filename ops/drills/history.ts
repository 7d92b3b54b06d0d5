/** `failed` is a refusal that promises nothing was stored. After any other error the outcome is `unknown`. */
export type RequestOutcome = 'done' | 'failed' | 'unknown';

export interface RecordedRequest {
  kind: 'read' | 'write';
  /** The SDK retries. curl and the probes try once. */
  client: 'sdk' | 'curl' | 'probe';
  path: string;
  /** Of the file, which never changes: each write has a path of its own. */
  size: number;
  sha256: string;
  startedAt: number;
  endedAt: number;
  outcome: RequestOutcome;
  /** What a read received, or a write was told. */
  answer?: { sha256: string; artifactId?: string } | undefined;
  /** The error's reason, or what else went wrong. */
  cause?: string | undefined;
}

/** What the installation holds afterwards under a path. */
export interface StoredPath {
  /** From the feed: one id for each publication. */
  artifactIds: string[];
  /** Of the bytes that it serves. */
  sha256: string | undefined;
}

export interface Arrival {
  at: number;
  bytes: number;
}

const CAP_WINDOW_MS = 5000;
/** Bytes are counted where clients get them, behind the buffers of sockets and of HAProxy. */
const CAP_TOLERANCE = 1.05;
const NEVER_FOR_A_READ = ['artifact_not_found', 'blob_damaged', 'integrity'];

function* violationsOf(operation: RecordedRequest, stored: StoredPath | undefined): Generator<string> {
  const { kind, outcome, answer, sha256, cause = '' } = operation;
  if (answer && answer.sha256 !== sha256) yield 'wrong bytes';
  if (kind === 'read') {
    if (NEVER_FOR_A_READ.includes(cause)) yield `an acknowledged write was not readable (${cause})`;
    return;
  }
  const ids = stored?.artifactIds ?? [];
  if (ids.length > 1) yield 'published twice';
  if (outcome === 'done' && (ids[0] !== answer?.artifactId || stored?.sha256 === undefined))
    yield 'an acknowledged write was lost';
  if (outcome === 'failed' && ids.length > 0) yield 'a refused write was published';
  if (stored?.sha256 !== undefined && stored.sha256 !== sha256) yield 'wrong bytes are stored';
}

export function violations(operations: readonly RecordedRequest[], stored: ReadonlyMap<string, StoredPath>): string[] {
  return operations.flatMap((operation) =>
    [...violationsOf(operation, stored.get(operation.path))].map((problem) => `${operation.path}: ${problem}`),
  );
}

/** The most bytes that began to move and arrived within one window, as a part of what the cap allows in it. */
export function highestUse(moves: readonly (Arrival & { since?: number })[], cap: number): number {
  let most = 0;
  for (let from = moves[0]?.since ?? moves[0]?.at ?? 0; from <= (moves.at(-1)?.at ?? -1); from += CAP_WINDOW_MS / 20) {
    const within = moves.filter(({ at, since = at }) => since >= from && at < from + CAP_WINDOW_MS);
    most = Math.max(
      most,
      within.reduce((sum, { bytes }) => sum + bytes, 0),
    );
  }
  return most / ((cap * CAP_WINDOW_MS) / 1000);
}

export function breaksCap(use: number): boolean {
  return use > CAP_TOLERANCE;
}

/** From `since` to the end of the first probe after which none failed. It is 0 when none failed at all. */
export function recoveryMs(
  operations: readonly RecordedRequest[],
  kind: RecordedRequest['kind'],
  since: number,
  until: number,
): number {
  const probes = operations.filter(
    (each) => each.client === 'probe' && each.kind === kind && each.endedAt > since && each.startedAt < until,
  );
  const lastFailure = probes.findLastIndex(({ outcome }) => outcome !== 'done');
  return lastFailure < 0 ? 0 : (probes[lastFailure + 1]?.endedAt ?? Infinity) - since;
}

/** What has become of a name that one client keeps overwriting, or of a key, whose revocation is its state 1. */
export interface StateChange {
  subject: string;
  state: number;
  acknowledgedAt: number;
}

/** A download that showed a name's bytes, or that a key was let in. */
export interface StateRead {
  subject: string;
  state: number;
  startedAt: number;
}

/** A change that got no answer may take effect at any later time, so a read that shows one proves nothing. */
export function staleReads(changes: readonly StateChange[], reads: readonly StateRead[]): string[] {
  return reads.flatMap(({ subject, state, startedAt }) => {
    const own = changes.filter((change) => change.subject === subject);
    const later = own.find((change) => change.state > state && change.acknowledgedAt < startedAt);
    if (!later || !own.some((change) => change.state === state)) return [];
    return `${subject}: a stale read showed state ${state}, ${Math.round(startedAt - later.acknowledgedAt)} ms after ${later.state} was acknowledged`;
  });
}
