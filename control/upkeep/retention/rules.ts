import type { FileRule, Retention, RetentionRule, RetentionScope } from '../../../shared/api/retention.js';
import { matchesPattern } from '../../../shared/wildcards.js';

// The one definition of what retention deletes, for the preview and the run alike.

export type Kind = 'versions' | 'prereleases' | 'revisions';

/** An imported artifact's age counts from its original date, and its idle days from its arrival. */
export interface Standing {
  ageDays: number;
  idleDays: number;
  /** By a reference, a label, its approval, its place in a stage, or a move that is under way. */
  isProtected: boolean;
}

export interface Facts extends Standing {
  id: string;
  /** A path, or a package's key. */
  name: string;
  kind: Kind;
  isCurrent: boolean;
  /** As ASCII text, these order the artifacts of a name: by version or revision, and by time. */
  rank: string;
  recency: string;
}

/** What holds for all the artifacts of one name and kind. Finding it may read many rows, so a scan does that once. */
export interface NameFacts {
  /** Of the lowest of the last ones that are kept, and of the oldest of the newest ones. */
  rank: string;
  recency: string;
  /** Of all a file's revisions together, if a rule for files covers it. */
  file: Standing | null;
}

export interface Rules {
  /** For its versions, prereleases or earlier revisions. */
  rule: RetentionRule | undefined;
  files: (FileRule & { path: string }) | undefined;
}

function specificity({ packages, path }: RetentionScope): number {
  return (path ?? packages?.replaceAll('*', '') ?? '').length;
}

export function rulesFor(retention: Retention, { kind, name }: Pick<Facts, 'kind' | 'name'>): Rules {
  let chosen: RetentionScope | undefined;
  for (const scope of retention.scopes ?? []) {
    const { path, packages } = scope;
    const matches =
      kind === 'revisions'
        ? path !== undefined && `${name}/`.startsWith(path)
        : packages !== undefined && matchesPattern(packages, name);
    if (matches && (!chosen || specificity(scope) > specificity(chosen))) chosen = scope;
  }
  const rules = chosen ?? retention;
  return {
    rule: kind === 'prereleases' ? (rules.prereleases ?? rules.versions) : rules[kind],
    files: chosen?.files && { ...chosen.files, path: chosen.path ?? '' },
  };
}

/** The folder directly beneath `path` in which a file lies, if it does. */
export function folderOf(path: string, name: string): string | undefined {
  const end = name.startsWith(path) ? name.indexOf('/', path.length) : -1;
  return end < 0 ? undefined : name.slice(path.length, end);
}

function isDue(
  { keepDays, keepDownloadedDays }: RetentionRule | FileRule,
  { ageDays, idleDays, isProtected }: Standing,
): boolean {
  return !isProtected && ageDays > (keepDays ?? -Infinity) && idleDays > (keepDownloadedDays ?? -Infinity);
}

/** Whether an artifact's own facts let it go, so that those of its name are worth reading. */
export function mayGo(facts: Facts, { rule, files }: Rules): boolean {
  return (rule !== undefined && !facts.isCurrent && isDue(rule, facts)) || (files !== undefined && isDue(files, facts));
}

export interface Verdict {
  reason: string;
  /** The rule by which its whole file goes. */
  files?: Rules['files'];
}

function reasonFor({ keepDays, keepDownloadedDays }: RetentionRule | FileRule, ranking: string | false): string {
  const reasons = [
    ranking,
    keepDays !== undefined && `older than ${keepDays} days`,
    keepDownloadedDays !== undefined && `not downloaded for ${keepDownloadedDays} days`,
  ];
  return reasons.filter(Boolean).join(', and ');
}

/** Why an artifact goes, if it does. A file goes only whole, since an earlier revision would otherwise become current. */
export function judge(
  facts: Facts,
  { rule, files }: Rules,
  ofName: NameFacts,
  keptFolders: ReadonlySet<string> | undefined,
): Verdict | undefined {
  if (files && ofName.file && isDue(files, ofName.file) && isDue(files, facts)) {
    const { keepLastFolders, path } = files;
    const folder = folderOf(path, facts.name);
    if (keepLastFolders === undefined) return { files, reason: reasonFor(files, false) };
    if (folder !== undefined && keptFolders?.has(folder) === false)
      return { files, reason: reasonFor(files, `not in the last ${keepLastFolders} folders of ${path}`) };
  }
  if (!rule || facts.isCurrent || !isDue(rule, facts)) return undefined;
  if (rule.keepLast === undefined) return { reason: reasonFor(rule, false) };
  const isAmongLast = facts.rank >= ofName.rank || (facts.kind !== 'revisions' && facts.recency >= ofName.recency);
  return isAmongLast ? undefined : { reason: reasonFor(rule, `not among the last ${rule.keepLast} ${facts.kind}`) };
}

/** What someone else has done to a name. A move counts for both of its paths. */
export interface NameChange {
  name: string;
  type: string;
}

/** These take an artifact from among the last ones, so that another rises. */
const DEPARTURES = ['artifact.deleted', 'artifact.moved'];
const BARS = ['artifact.status-changed', 'artifact.corrupt'];

export function shiftsFolders(path: string, { name, type }: NameChange): boolean {
  return (DEPARTURES.includes(type) || BARS.includes(type)) && name.startsWith(path);
}

/** Whether a verdict may no longer hold after a change. */
export function outdates(change: NameChange, name: string, { files }: Verdict): boolean {
  if (change.name === name)
    return files !== undefined || DEPARTURES.includes(change.type) || BARS.includes(change.type);
  if (files?.keepLastFolders === undefined) return false;
  return shiftsFolders(files.path, change) || folderOf(files.path, change.name) === folderOf(files.path, name);
}
