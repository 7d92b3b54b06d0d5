import { z } from 'zod';
import { Count } from './fields.js';

const Days = Count.pipe(z.int().min(1).max(36_500));

/** What meets any one of its conditions is kept. */
const Rule = z
  .strictObject({
    keepLast: Count.pipe(z.int().min(1).max(1_000_000))
      .optional()
      .describe('So many of the highest versions, or latest revisions'),
    keepDays: Days.optional().describe('What was published within so many days'),
    keepDownloadedDays: Days.optional().describe('What was downloaded, or published, within so many days'),
  })
  .refine((rule) => Object.keys(rule).length > 0, 'must give keepLast, keepDays or keepDownloadedDays');
export type RetentionRule = z.output<typeof Rule>;

/** What no rule names is kept for ever. */
export const Retention = z.strictObject({
  versions: Rule.optional().describe('For the stable versions of each package'),
  prereleases: Rule.optional().describe('For its prereleases; by default the rule for versions, counted apart'),
  revisions: Rule.optional().describe('For the revisions of each path'),
});
export type Retention = z.output<typeof Retention>;

const ShownRule = z
  .object({ keepLast: z.int().optional(), keepDays: z.int().optional(), keepDownloadedDays: z.int().optional() })
  .optional();
export const ShownRetention = z
  .object({ versions: ShownRule, prereleases: ShownRule, revisions: ShownRule })
  .meta({ id: 'Retention' });
