import { type Command, Option } from 'commander';
import { Retention, RetentionScope } from '../shared/api/retention.js';
import { CliError, usageError } from './exit.js';
import { table } from './terminal/text.js';
import { checked, repeated } from './typed-input.js';

const KINDS = ['versions', 'prereleases', 'revisions', 'files'] as const;
type Kind = (typeof KINDS)[number];

export type ScopeFlags = Pick<RetentionScope, 'path' | 'packages'>;
export type RuleFlags = ScopeFlags &
  Partial<Record<Kind, string>> & { keepLabel?: string[]; stopKeeping?: string[]; keepApproved?: boolean };

export function withScopeFlags(command: Command): Command {
  return command
    .option('--path <prefix>', 'only the rules for the files beneath this folder')
    .addOption(
      new Option('--packages <pattern>', 'only the rules for these packages; * stands for any text').conflicts('path'),
    );
}

export function withRuleFlags(command: Command): Command {
  // A flag that is given twice adds its conditions: dropping the first would delete what it keeps.
  const joined = (text: string, earlier: string | undefined): string => (earlier ? `${earlier},${text}` : text);
  return withScopeFlags(command)
    .option('--versions <rule>', "what to keep of each package's stable versions", joined)
    .option('--prereleases <rule>', 'what to keep of its prereleases (default: as for versions)', joined)
    .option('--revisions <rule>', "what to keep of each path's revisions", joined)
    .option('--files <rule>', 'with --path: which whole files to keep', joined)
    .option(
      '--keep-label <label>',
      'never delete what has this label, in the whole repository; may be repeated',
      repeated,
    )
    .option('--stop-keeping <label>', 'let this label protect no longer; may be repeated', repeated)
    .option('--keep-approved', 'never delete what is approved, as by default')
    .option('--no-keep-approved', 'delete approved artifacts like any other')
    .addHelpText(
      'after',
      '\nA rule is last=N, days=N or downloaded-days=N. For --files, folders=N takes the place of last=N. Join several with\ncommas to keep what meets any.',
    );
}

function fieldsOf(kind: Kind): Map<string, string> {
  const ranking: [string, string] = kind === 'files' ? ['folders', 'keepLastFolders'] : ['last', 'keepLast'];
  return new Map([ranking, ['days', 'keepDays'], ['downloaded-days', 'keepDownloadedDays']]);
}

function parseRule(kind: Kind, text: string): Record<string, string> {
  const [fields, rule]: [Map<string, string>, Record<string, string>] = [fieldsOf(kind), {}];
  for (const condition of text.split(',')) {
    const [, word = '', count = ''] = /^([a-z-]+) *= *(\d+)$/.exec(condition.trim().toLowerCase()) ?? [];
    const field = fields.get(word);
    if (!field || field in rule)
      throw usageError(`--${kind} takes ${[...fields.keys()].join('=N, ')}=N, each at most once, joined by commas.`);
    rule[field] = count;
  }
  return rule;
}

function parseScope(scope: object): RetentionScope {
  return checked(RetentionScope, scope, 'these rules');
}

function withoutScope({ scopes = [] }: Retention, { path, packages }: RetentionScope): RetentionScope[] {
  return scopes.filter((scope) => scope.path !== path || scope.packages !== packages);
}

/**
 * Reads the flags as a change of the present retention, or gives nothing if there are none. It replaces the rules of
 * one scope, or else the general ones. All else stays.
 */
export function parseRuleFlags(flags: RuleFlags): ((current: Retention | null) => Retention) | undefined {
  const { path, packages, keepLabel, stopKeeping, keepApproved } = flags;
  const given = KINDS.flatMap((kind) =>
    flags[kind] === undefined ? [] : [[kind, parseRule(kind, flags[kind])] as const],
  );
  const rules = Object.fromEntries(given);
  const scope = (path ?? packages) === undefined ? undefined : parseScope({ path, packages, ...rules });
  if (!scope && rules.files) throw usageError('--files deletes whole files, so name their folder with --path.');
  const general = !scope &&
    given.length > 0 && {
      versions: undefined,
      prereleases: undefined,
      revisions: undefined,
      ...checked(Retention, rules, 'these rules'),
    };
  const changesProtection = (keepLabel ?? stopKeeping ?? keepApproved) !== undefined;
  if (scope && changesProtection)
    throw usageError('Labels and approval protect in the whole repository. Set them without --path and --packages.');
  if (!scope && !general && !changesProtection) return undefined;
  return (current) => {
    const labels = new Set([...(current?.keepLabels ?? []), ...(keepLabel ?? [])]);
    for (const label of stopKeeping ?? []) labels.delete(label);
    return {
      ...current,
      ...general,
      keepLabels: labels.size > 0 ? [...labels] : undefined,
      ...(keepApproved !== undefined && { keepApproved }),
      ...(scope && { scopes: [...withoutScope(current ?? {}, scope), scope] }),
    };
  };
}

export function removeScope(current: Retention | null, { path, packages }: ScopeFlags): Retention {
  const scopes = withoutScope(current ?? {}, parseScope({ path, packages }));
  if (scopes.length < (current?.scopes?.length ?? 0)) return { ...current, scopes };
  throw new CliError(
    'not_found',
    `There are no rules for ${path ?? packages ?? ''}. "sluice retention show" lists them.`,
  );
}

export function retentionLines(retention: Retention): string[] {
  function rows(scope: RetentionScope, kinds: readonly Kind[], suffix = ''): string[][] {
    return kinds.map((kind) => {
      const rule = new Map(
        Object.entries((kind === 'prereleases' ? (scope.prereleases ?? scope.versions) : scope[kind]) ?? {}),
      );
      const conditions = [...fieldsOf(kind)].flatMap(([word, field]) =>
        rule.has(field) ? `${word}=${String(rule.get(field))}` : [],
      );
      return [kind + suffix, conditions.join(',') || 'all are kept'];
    });
  }
  const { scopes = [], keepLabels = [], keepApproved = true } = retention;
  const protectedOnes = [...(keepApproved ? ['approved'] : []), ...keepLabels.map((label) => `label ${label}`)];
  return table([
    ...rows(retention, ['versions', 'prereleases', 'revisions']),
    ...scopes.flatMap((scope) =>
      scope.path === undefined
        ? rows(scope, ['versions', 'prereleases'], ` of ${scope.packages ?? ''}`)
        : rows(scope, ['revisions', 'files'], ` in ${scope.path}`),
    ),
    ['always kept', protectedOnes.join(', ') || 'only what is referenced or staged'],
  ]);
}
