import { z } from 'zod';
import { MAX_KEPT_FOLDERS, MAX_LABELS, MAX_RETENTION_RULES } from '../limits.js';
import { Count, PathPrefix } from './fields.js';
import { Label } from './properties.js';

const Days = Count.pipe(z.int().min(1).max(36_500));

const byAge = {
  keepDays: Days.optional().describe('What was published within so many days'),
  keepDownloadedDays: Days.optional().describe('What was downloaded, or published, within so many days'),
};

/** What meets any one of its conditions is kept. */
const Rule = z
  .strictObject({
    keepLast: Count.pipe(z.int().min(1).max(1_000_000))
      .optional()
      .describe('So many of the highest versions and so many of the newest, or so many of the latest revisions'),
    ...byAge,
  })
  .refine((rule) => Object.keys(rule).length > 0, 'must give keepLast, keepDays or keepDownloadedDays');
export type RetentionRule = z.output<typeof Rule>;

const FileRule = z
  .strictObject({
    keepLastFolders: Count.pipe(z.int().min(1).max(MAX_KEPT_FOLDERS))
      .optional()
      .describe('Of the folders directly beneath the path, so many of the newest and so many of the highest numbered'),
    ...byAge,
  })
  .refine((rule) => Object.keys(rule).length > 0, 'must give keepLastFolders, keepDays or keepDownloadedDays');
export type FileRule = z.output<typeof FileRule>;

const rules = {
  versions: Rule.optional().describe('For the stable versions of each package'),
  prereleases: Rule.optional().describe('For its prereleases; by default the rule for versions, counted apart'),
  revisions: Rule.optional().describe('For the earlier revisions of each path'),
};

/** The rules for a part of the repository. There they replace the general ones. */
export const RetentionScope = z
  .strictObject({
    packages: z
      .string()
      .regex(/^[\w./*-]{1,301}$/, 'must be a package\'s group/name, in which "*" stands for any text')
      .toLowerCase()
      .optional(),
    path: PathPrefix.transform((path) => path.replace(/\/?$/, '/')).optional(),
    ...rules,
    files: FileRule.optional().describe('Deletes whole files, with their current revisions'),
  })
  .superRefine((scope, context) => {
    const refuse = (message: string): void => context.addIssue({ code: 'custom', message });
    if ((scope.packages === undefined) === (scope.path === undefined)) refuse('must give either packages or path');
    else if (scope.packages !== undefined && (scope.revisions ?? scope.files))
      refuse('is for packages, so it takes only rules for versions and prereleases');
    else if (scope.path !== undefined && (scope.versions ?? scope.prereleases))
      refuse('is for a path, so it takes only rules for revisions and files');
  });
export type RetentionScope = z.output<typeof RetentionScope>;

/** What no rule names is kept for ever. */
export const Retention = z.strictObject({
  ...rules,
  scopes: z
    .array(RetentionScope)
    .max(MAX_RETENTION_RULES)
    .refine(
      (scopes) => new Set(scopes.map(({ packages, path }) => `${packages} ${path}`)).size === scopes.length,
      'must name each path and each pattern once',
    )
    .optional()
    .describe('Of those that match, the one with the longest path, or with the most characters besides "*", decides'),
  keepLabels: z.array(Label).max(MAX_LABELS).optional().describe('An artifact with one of these is never deleted'),
  keepApproved: z.boolean().optional().describe('Whether approved artifacts are never deleted. True by default.'),
});
export type Retention = z.output<typeof Retention>;

const shownAge = { keepDays: z.int().optional(), keepDownloadedDays: z.int().optional() };
const ShownRule = z.object({ keepLast: z.int().optional(), ...shownAge }).optional();
const shownRules = { versions: ShownRule, prereleases: ShownRule, revisions: ShownRule };
const ShownScope = z.object({
  packages: z.string().optional(),
  path: z.string().optional(),
  ...shownRules,
  files: z.object({ keepLastFolders: z.int().optional(), ...shownAge }).optional(),
});

export const ShownRetention = z
  .object({
    ...shownRules,
    scopes: z.array(ShownScope).optional(),
    keepLabels: z.array(z.string()).optional(),
    keepApproved: z.boolean().optional(),
  })
  .meta({ id: 'Retention' });
