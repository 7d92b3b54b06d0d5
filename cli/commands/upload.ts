import type { Command } from 'commander';
import type { Upload, UploadTarget } from '../../shared/api/uploads.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { formatBytes } from '../../shared/sizes.js';
import { parseRepository } from '../arguments.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatTime, table } from '../terminal/text.js';
import { parseUploadId } from '../uploads/flags.js';

function describeTarget(target: UploadTarget): string {
  if (target.kind === 'asset') return target.path;
  const { kind, group = '', name, version } = target;
  return name === undefined ? `(a ${kind})` : formatIdentity({ group, name, version });
}

function sizeOf({ size }: Upload): string {
  return size === null ? 'unknown' : formatBytes(size);
}

async function list(context: Context, where: string | undefined): Promise<Listing> {
  const named = where === undefined ? undefined : [{ name: parseRepository(where) }];
  const { all } = await context.connect();
  const { signal } = context;
  async function* uploads(): AsyncGenerator<Upload> {
    for await (const { name } of named ?? all.listRepositories({}, { signal })) {
      yield* all.listUploads({ repository: name }, { signal });
    }
  }
  return listing(uploads(), {
    header: ['REPOSITORY', 'ID', 'STATE', 'SIZE', 'EXPIRES', 'TARGET'],
    cells: (item) => [
      item.repository,
      item.id,
      item.state,
      sizeOf(item),
      formatTime(item.expiresAt),
      describeTarget(item.target),
    ],
    whenEmpty: 'There are no unfinished uploads.',
  });
}

async function show(context: Context, where: string, text: string): Promise<Outcome> {
  const [repository, id] = [parseRepository(where), parseUploadId(text)];
  const client = await context.connect();
  const upload = await client.status(repository, id, context.signal);
  const acceptedBytes = (await client.parts(repository, id, context.signal)).reduce(
    (sum, { size }) => sum + Number(size),
    0,
  );
  const rows = [
    ['Upload', id],
    ['Target', describeTarget(upload.target)],
    ['State', upload.state],
    ['Size', sizeOf(upload)],
    ['Accepted', formatBytes(acceptedBytes)],
    ['Expires', formatTime(upload.expiresAt)],
    ...(upload.error ? [['Error', upload.error.message]] : []),
  ];
  return { value: { ...upload, acceptedBytes: String(acceptedBytes) }, lines: table(rows) };
}

async function cancel(context: Context, where: string, text: string): Promise<Outcome> {
  const [repository, id] = [parseRepository(where), parseUploadId(text)];
  const client = await context.connect();
  await context.confirm(`Cancel the upload ${id} and discard what it has sent`);
  await client.cancel(repository, id, context.signal);
  return { value: { id, cancelled: true }, lines: [`Cancelled the upload ${id}`] };
}

export function addUploadCommands(program: Command): void {
  const upload = program
    .command('upload')
    .summary('list and cancel unfinished uploads')
    .description('List and cancel unfinished uploads. To send a file, use "sluice put".')
    .addHelpText('after', examples('sluice upload list', 'sluice upload cancel releases ID'));
  upload
    .command('list [repo]')
    .alias('ls')
    .description("list your unfinished uploads; for an admin, everyone's")
    .action(action(list));
  upload.command('show <repo> <id>').description('show an upload, and how much has arrived').action(action(show));
  upload.command('cancel <repo> <id>').description('cancel an upload, and free its space').action(action(cancel));
}
