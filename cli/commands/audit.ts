import { type Command, Option } from 'commander';
import { AUDIT_FORMATS } from '../../shared/api/audit-export.js';
import { parseRepository } from '../arguments.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { batches, listing, type Result, writeOut } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';

type Filter = 'actor' | 'action' | 'repository' | 'object' | 'artifactId' | 'since' | 'until';
type AuditFlags = Partial<Record<Filter, string>> & { partial?: boolean; format?: keyof typeof AUDIT_FORMATS };

async function audit(context: Context, flags: AuditFlags): Promise<Result> {
  if (flags.format && context.printsJson) throw usageError('Give --format or --json, not both.');
  const { actor, repository, object, partial, artifactId, since, until } = flags;
  const filters = { actor, action: flags.action, repository, object, partial, artifactId, since, until };
  const client = await context.connect();
  const records = client.all.listAudit(filters, { signal: context.signal });
  if (!flags.format) {
    return listing(records, {
      header: ['TIME', 'ACTOR', 'ACTION', 'REPOSITORY', 'OBJECT'],
      cells: (record) => [
        formatTime(record.time),
        record.actor,
        record.action,
        record.repository ?? '-',
        record.objectName ?? record.object,
      ],
      whenEmpty: 'No record matches.',
    });
  }
  // The head waits for the first answer, so that a refusal does not look like an empty log.
  const { line } = AUDIT_FORMATS[flags.format];
  let { head } = AUDIT_FORMATS[flags.format];
  for await (const batch of batches(records)) {
    await writeOut(head + batch.map(line).join(''));
    head = '';
  }
  await writeOut(head);
  return undefined;
}

export function addAuditCommand(program: Command): void {
  program
    .command('audit')
    .description('list or export who changed what, newest first')
    .option('--actor <name>', "only this principal's changes")
    .option('--action <action>', 'only this action, such as artifact.deleted')
    .option('--repository <name>', 'only in this repository', parseRepository)
    .option('--object <object>', 'only this object: a path, a version, a name or an id')
    .option('--partial', 'let those four match any part of the text, in any case')
    .option('--artifact-id <id>', 'only this artifact')
    .option('--since <when>', 'from this day in UTC or ISO time on')
    .option('--until <when>', 'before this day in UTC or ISO time')
    .addOption(
      new Option('--format <format>', 'export every field, as JSON Lines or CSV').choices(Object.keys(AUDIT_FORMATS)),
    )
    .addHelpText(
      'after',
      examples(
        'sluice audit --actor ci --action artifact.deleted',
        'sluice audit --since 2030-01-01 --format csv > audit.csv',
      ),
    )
    .action(action(audit));
}
