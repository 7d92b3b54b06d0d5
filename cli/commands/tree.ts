import { randomUUID } from 'node:crypto';
import type { Command } from 'commander';
import { SluiceHttpError } from '../../sdk/errors.js';
import type { CallOptions } from '../../sdk/http/api.js';
import type { SluiceClient } from '../../sdk/node/client.js';
import type { Artifact } from '../../shared/api/catalog.js';
import type { Job } from '../../shared/api/jobs.js';
import { packageKey } from '../../shared/packages/identity.js';
import { versionKey } from '../../shared/packages/version.js';
import { formatBytes } from '../../shared/sizes.js';
import { countUpTo, type Location, parseLocation, parseRepository, prefixOf } from '../arguments.js';
import {
  ARTIFACT_HELP,
  type ArtifactName,
  at,
  isPathName,
  openArtifact,
  parseArtifactName,
  titleOf,
} from '../artifact-name.js';
import { CliError, usageError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { counted, formatTime } from '../terminal/text.js';
import { followJob } from './job.js';

const CANCEL_TIMEOUT_MS = 10_000;

interface WaitFlag {
  wait: boolean;
}

/** Starts a job, and gives what `done` makes of it once it has succeeded. Ctrl+C cancels it. */
async function runJob(
  context: Context,
  client: SluiceClient,
  { wait }: WaitFlag,
  start: (options: CallOptions) => Promise<Job>,
  done: (job: Job) => Outcome | Promise<Outcome>,
): Promise<Outcome> {
  const job = await start({ signal: context.signal, idempotencyKey: randomUUID() });
  const { id } = job;
  if (!wait) return { value: job, lines: [`Started the job ${id}. Follow it with "sluice job show ${id} --wait".`] };
  if (job.state === 'succeeded') return done(job);
  context.status.note(`The job ${id} has ${counted(job.progress?.total ?? 0, 'artifact')} to do. Ctrl+C cancels it.`);
  try {
    return await done(await followJob(context, client, job));
  } catch (error) {
    if (!context.signal.aborted) throw error;
    context.status.note(
      await client.api.cancelJob({ id }, { signal: AbortSignal.timeout(CANCEL_TIMEOUT_MS) }).then(
        ({ progress }) => `Cancelled the job after ${counted(progress?.done ?? 0, 'artifact')}.`,
        () => `The job was not cancelled. See "sluice job show ${id}".`,
      ),
    );
    throw error;
  }
}

async function move(context: Context, source: string, target: string, flags: WaitFlag): Promise<Outcome> {
  const [old, next] = [parseLocation(source), parseLocation(target)];
  const { repository } = old;
  if (next.repository !== repository) throw usageError('A move stays in its repository. Use "sluice promote".');
  if (old.path === '' || (old.isFolder && next.path === ''))
    throw usageError('Name a folder or a file inside the repository.');
  const fileName = old.path.slice(old.path.lastIndexOf('/') + 1);
  const body = old.isFolder
    ? { from: prefixOf(old), to: prefixOf(next) }
    : { from: old.path, to: next.isFolder ? prefixOf(next) + fileName : next.path };
  const client = await context.connect();
  return runJob(
    context,
    client,
    flags,
    (options) => client.api.moveAssetsAsync({ repository, body }, options),
    ({ result: { moved = 0 } = {} }) => ({
      value: { repository, ...body, moved },
      lines: [`Moved ${counted(moved, 'file')} to ${repository}/${body.to}`],
    }),
  );
}

async function remove(
  context: Context,
  text: string,
  flags: WaitFlag & { recursive?: boolean; force?: boolean; reason?: string },
): Promise<Outcome> {
  const { recursive, force, reason } = flags;
  if (!isPathName(text)) {
    const { client, artifact, options } = await openArtifact(context, text);
    await context.confirm(`Delete ${titleOf(artifact)}`);
    await client.api.deleteArtifact({ ...at(artifact), force, reason }, options);
    return { value: { ...at(artifact), deleted: true }, lines: [`Deleted ${titleOf(artifact)}`] };
  }
  if (reason !== undefined) throw usageError('--reason is for a version, or for REPO:ID.');
  const place = parseLocation(text);
  const { repository } = place;
  if (place.path === '') throw usageError('Name a folder or a file inside the repository.');
  if (place.isFolder && !recursive) throw usageError(`${text} is a folder. Add -r to delete all that is in it.`);
  const path = recursive ? prefixOf(place) : place.path;
  const client = await context.connect();
  await context.confirm(`Delete ${recursive ? 'all files in' : 'all revisions of'} ${repository}/${path}`);
  return runJob(
    context,
    client,
    flags,
    (options) =>
      client.api.deleteAssetsAsync({ repository, body: { path } }, options).catch((error: unknown) => {
        if (recursive || !(error instanceof SluiceHttpError) || error.reason !== 'artifact_not_found') throw error;
        error.message += ' To delete a folder, add -r.';
        throw error;
      }),
    () => ({ value: { repository, path, deleted: true }, lines: [`Deleted ${repository}/${path}`] }),
  );
}

export async function listDeleted(context: Context, where: string): Promise<Listing> {
  const repository = parseRepository(where);
  const client = await context.connect();
  return listing(client.all.listDeleted({ repository }, { signal: context.signal }), {
    header: ['DELETED', 'SIZE', 'ID', 'ARTIFACT'],
    cells: ({ deletedAt, artifact }) => [
      formatTime(deletedAt),
      formatBytes(artifact.size),
      artifact.id,
      titleOf(artifact),
    ],
    whenEmpty: `Nothing in ${repository} can be undeleted.`,
  });
}

export async function listDeletions(context: Context, where: string): Promise<Listing> {
  const repository = parseRepository(where);
  const client = await context.connect();
  return listing(client.all.listDeletions({ repository }, { signal: context.signal }), {
    header: ['DELETED', 'ARTIFACTS', 'NAME'],
    cells: (each) => [
      formatTime(each.deletedAt),
      String(each.artifacts),
      each.kind === 'folder' ? `${repository}/${each.path}` : titleOf(each.artifact),
    ],
    whenEmpty: `Nothing in ${repository} can be undeleted.`,
  });
}

function isNamed(artifact: Artifact, name: ArtifactName): boolean {
  if (artifact.kind === 'asset') return 'path' in name && artifact.path === name.path;
  if (!('name' in name) || name.version === undefined) return false;
  return packageKey(artifact) === packageKey(name) && versionKey(artifact.version) === versionKey(name.version);
}

async function lastDeleted(client: SluiceClient, name: ArtifactName, signal: AbortSignal): Promise<string> {
  if ('id' in name) return name.id;
  const { repository } = name;
  for await (const { artifact } of client.all.listDeleted({ repository }, { signal })) {
    if (isNamed(artifact, name)) return artifact.id;
  }
  const advice = `A folder's name ends in "/". See "sluice ls ${repository} --deletions".`;
  throw new CliError('not_found', `Nothing of that name can be undeleted. ${advice}`);
}

type UndeleteFlags = WaitFlag & { skipTaken?: boolean };

async function undeleteFolder(context: Context, place: Location, flags: UndeleteFlags): Promise<Outcome> {
  const [{ repository }, path] = [place, prefixOf(place)];
  if (path === '') throw usageError('Name a folder or a file inside the repository.');
  const client = await context.connect();
  return runJob(
    context,
    client,
    flags,
    (options) => client.api.undeleteFolderAsync({ repository, body: { path, skipTaken: flags.skipTaken } }, options),
    ({ progress: { done: artifacts = 0 } = {} }) => ({
      value: { repository, path, artifacts },
      lines: [`Brought back ${repository}/${path}, with ${counted(artifacts, 'revision')}`],
    }),
  );
}

async function undelete(context: Context, text: string, flags: UndeleteFlags): Promise<Outcome> {
  if (isPathName(text) && parseLocation(text).isFolder) return undeleteFolder(context, parseLocation(text), flags);
  const name = parseArtifactName(text);
  const { signal } = context;
  const client = await context.connect();
  const id = await lastDeleted(client, name, signal);
  const place = { repository: name.repository, id };
  return runJob(
    context,
    client,
    flags,
    (options) => client.api.undeleteArtifactAsync(place, options),
    async () => {
      // It is back, so this changes nothing. It shows the artifact to a caller who may delete and not list.
      const value = await client.api.undeleteArtifact(place, { signal });
      return { value, lines: [`Brought back ${titleOf(value)}`] };
    },
  );
}

async function restore(context: Context, text: string, number: string): Promise<Outcome> {
  const { repository, path, isFolder } = parseLocation(text);
  if (isFolder) throw usageError('Give the path of a file.');
  const body = { path, revision: countUpTo('The revision', 2 ** 31 - 1)(number) };
  const { api } = await context.connect();
  const value = await api.restoreRevision({ repository, body }, { signal: context.signal });
  const had = `${titleOf(value)} had the bytes of revision ${body.revision} already`;
  const told = { unchanged: `${had}. Nothing was changed.`, annotated: `${had}, and now has its labels and metadata` };
  const line =
    value.outcome === 'unchanged' || value.outcome === 'annotated'
      ? told[value.outcome]
      : `${titleOf(value)} has the bytes of revision ${body.revision}`;
  return { value, lines: [line] };
}

const NO_WAIT = ['--no-wait', 'print the job, and leave it running on the server'] as const;

export function addTreeCommands(program: Command): void {
  program
    .command('mv <from> <to>')
    .description('move a file with its history, or a folder written with a trailing "/"')
    .option(...NO_WAIT)
    .addHelpText(
      'after',
      examples('sluice mv releases/app.zip releases/old/', 'sluice mv releases/beta/ releases/stable/'),
    )
    .action(action(move));
  program
    .command('rm <artifact>')
    .description('delete a version, a file with all its revisions, or a folder')
    .option('-r, --recursive', 'delete a folder')
    .option('-f, --force', 'delete a version even if a stage serves it')
    .option('--reason <text>', "why a version goes, for the audit log and its stages' history")
    .option(...NO_WAIT)
    .addHelpText('after', ARTIFACT_HELP)
    .addHelpText('after', examples('sluice rm releases:web/shop@1.4.0', 'sluice rm -r releases/old --yes'))
    .action(action(remove));
  program
    .command('undelete <artifact>')
    .description('bring back what was last deleted under a name, or with a folder written with a trailing "/"')
    .option('--skip-taken', "leave a folder's file deleted if its path has been taken since")
    .option(...NO_WAIT)
    .addHelpText('after', ARTIFACT_HELP)
    .addHelpText(
      'after',
      examples('sluice ls releases --deletions', 'sluice undelete releases/app.zip', 'sluice undelete releases/old/'),
    )
    .action(action(undelete));
  program
    .command('restore <repo/path> <revision>')
    .description("make a file's earlier revision current, as a new revision")
    .addHelpText('after', examples('sluice restore releases/app.zip 3'))
    .action(action(restore));
}
