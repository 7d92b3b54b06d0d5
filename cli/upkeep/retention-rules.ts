import type { Command } from 'commander';
import { Retention, type RetentionRule } from '../../shared/api/retention.js';
import { parseInput } from '../../shared/input.js';
import { usageError } from '../exit.js';
import { table } from '../terminal/text.js';

const KINDS = Retention.keyof().options;
const FIELDS = new Map<string, keyof RetentionRule>([
  ['last', 'keepLast'],
  ['days', 'keepDays'],
  ['downloaded-days', 'keepDownloadedDays'],
]);

export type RuleFlags = Partial<Record<keyof Retention, string>>;

export function withRuleFlags(command: Command): Command {
  // A flag that is given twice adds its conditions: dropping the first would delete what it keeps.
  const joined = (text: string, earlier: string | undefined): string => (earlier ? `${earlier},${text}` : text);
  return command
    .option('--versions <rule>', "what to keep of each package's stable versions", joined)
    .option('--prereleases <rule>', 'what to keep of its prereleases (default: as for versions)', joined)
    .option('--revisions <rule>', "what to keep of each path's revisions", joined)
    .addHelpText(
      'after',
      '\nA rule is last=N, days=N or downloaded-days=N. Join several with commas to keep what meets any.',
    );
}

function parseRule(kind: string, text: string): Record<string, string> {
  const rule: Record<string, string> = {};
  for (const condition of text.split(',')) {
    const [, word = '', count = ''] = /^([a-z-]+) *= *(\d+)$/.exec(condition.trim().toLowerCase()) ?? [];
    const field = FIELDS.get(word);
    if (!field || field in rule)
      throw usageError(`--${kind} takes last=N, days=N and downloaded-days=N, each at most once, joined by commas.`);
    rule[field] = count;
  }
  return rule;
}

/** Undefined when no rule is given. */
export function parseRuleFlags(flags: RuleFlags): Retention | undefined {
  const rules = KINDS.flatMap((kind) => {
    const text = flags[kind];
    return text === undefined ? [] : [[kind, parseRule(kind, text)] as const];
  });
  return rules.length === 0 ? undefined : parseInput(Retention, Object.fromEntries(rules), 'retention');
}

export function retentionLines(retention: Retention): string[] {
  const keeps = (rule: RetentionRule | undefined): string =>
    [...FIELDS].flatMap(([word, field]) => (rule?.[field] === undefined ? [] : `${word}=${rule[field]}`)).join(',') ||
    'all are kept';
  const rules = { ...retention, prereleases: retention.prereleases ?? retention.versions };
  return table(KINDS.map((kind) => [kind, keeps(rules[kind])]));
}
