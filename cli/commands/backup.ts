import { randomUUID } from 'node:crypto';
import { type Command, Option } from 'commander';
import type { Point } from '../../ops/backup/vault.js';
import type { Paused } from '../../shared/api/backups.js';
import { MAX_BACKUPS_KEPT } from '../../shared/limits.js';
import { type VaultAddress, vaultAddress } from '../../shared/node/store-address.js';
import { formatBytes } from '../../shared/sizes.js';
import { countUpTo } from '../arguments.js';
import { type CopyingFlags, copyingOptions, explained, readOptionsOf, storeOf } from '../copying.js';
import { EXIT } from '../exit.js';
import { examples, parsePath } from '../help.js';
import { rate } from '../quantities.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { counted, formatTime, pausedLines, table } from '../terminal/text.js';

function vaultOf(text: string): VaultAddress {
  return vaultAddress(text, 'The vault', process.env);
}

function shown({ name, takenAt, installationId, blobs, bytes, missing }: Point): object {
  return { point: name, takenAt, installationId, blobs, bytes: String(bytes), missingBlobs: missing };
}

function warn({ status }: Context, warnings: Iterable<string>): void {
  for (const warning of warnings) status.note(warning);
}

async function create(
  context: Context,
  given: string,
  flags: CopyingFlags & { keep?: number; newVault?: boolean },
): Promise<Outcome> {
  const { createBackup } = await import('../../ops/backup/create.js');
  const { reachDatabase } = await import('../../ops/reach-database.js');
  const options = {
    ...(await readOptionsOf(context, flags)),
    store: storeOf(flags),
    vault: vaultOf(given),
    keep: flags.keep,
    newVault: flags.newVault,
  };
  const { point, failure, copiedBlobs, copiedBytes, removedPoints, warnings } = await explained(
    reachDatabase(flags.data, process.env, (database) => createBackup({ ...options, database })),
  );
  warn(context, warnings);
  const lost = point.missing.length;
  return {
    value: { ...shown(point), copiedBlobs, copiedBytes: String(copiedBytes), removedPoints, warnings },
    lines: [
      `The restore point ${point.name} has ${counted(point.blobs - lost, 'blob')}. Copied ${copiedBlobs}, ${formatBytes(copiedBytes)}.`,
      ...removedPoints.map((name) => `Removed the restore point ${name}.`),
      ...(failure === null ? [] : [`It is not complete. ${failure}`]),
    ],
    exitCode: lost > 0 ? EXIT.integrity : EXIT.done,
  };
}

async function list(context: Context, given: string): Promise<Outcome> {
  const { Vault } = await import('../../ops/backup/vault.js');
  const vault = await explained(Vault.open(vaultOf(given)));
  const { points, unreadable } = await explained(vault.points());
  warn(context, vault.warnings);
  const rows = points.map(({ name, takenAt, blobs, bytes, installationId, missing }) => [
    ...[name, formatTime(takenAt), String(blobs), formatBytes(bytes), installationId],
    missing.length > 0 ? `lacks ${counted(missing.length, 'blob')}` : 'complete',
  ]);
  const all = [...rows, ...unreadable.map((name) => [name, '', '', '', '', 'unreadable'])].sort();
  return {
    value: { items: points.map(shown), unreadablePoints: unreadable, warnings: [...vault.warnings] },
    lines: table([['POINT', 'TAKEN', 'BLOBS', 'SIZE', 'INSTALLATION', 'STATE'], ...all]),
  };
}

async function verify(
  context: Context,
  given: string,
  flags: Pick<CopyingFlags, 'rate'> & { point?: string },
): Promise<Outcome> {
  const { verifyVault } = await import('../../ops/backup/verify.js');
  const { verdicts, warnings } = await explained(
    verifyVault(vaultOf(given), flags.point, await readOptionsOf(context, flags, 'hashing')),
  );
  warn(context, warnings);
  const faults = verdicts.map(
    ({ problem, damagedBlobs: [first, ...rest] }) =>
      problem ?? (first && `${counted(rest.length + 1, 'blob')} missing or changed, such as ${first}`),
  );
  const sound = !faults.some(Boolean);
  return {
    value: { sound, points: verdicts, warnings },
    lines: verdicts.map(({ point }, index) => `${point}: ${faults[index] ?? 'sound'}`),
    exitCode: sound ? EXIT.done : EXIT.integrity,
  };
}

async function restore(
  context: Context,
  given: string,
  flags: CopyingFlags & { point?: string; acceptDamage?: true; replacesOriginal?: true },
): Promise<Outcome> {
  const { Vault } = await import('../../ops/backup/vault.js');
  const { restoreHere } = await import('../../ops/standalone/restore.js');
  const vault = await explained(Vault.open(vaultOf(given)));
  const options = {
    ...(await readOptionsOf(context, flags)),
    vault,
    store: storeOf(flags),
    point: flags.point,
    acceptDamage: flags.acceptDamage,
    replacesOriginal: flags.replacesOriginal,
  };
  const { installationId, point, damagedBlobs, paused, tokenFile } = await explained(
    restoreHere(flags.data, process.env, options),
  );
  warn(context, vault.warnings);
  const lost = damagedBlobs.length;
  return {
    value: { ...shown(point), installationId, damagedBlobs, paused, tokenFile },
    lines: [
      `Restored ${point.name}: ${counted(point.blobs - lost, 'blob')}, each checked against its hash. All keys of that moment work.`,
      ...(tokenFile === undefined ? [] : [`A new key for the admin is in ${tokenFile}`]),
      ...(lost > 0
        ? [`The vault had lost ${counted(lost, 'blob')}. Start Sluice, and "sluice verify" names their artifacts.`]
        : []),
      ...pausedLines(paused),
    ],
    exitCode: lost > 0 ? EXIT.integrity : EXIT.done,
  };
}

async function remove(context: Context, given: string, point: string): Promise<Outcome> {
  const { removePoint } = await import('../../ops/backup/prune.js');
  await context.confirm(`Remove the restore point ${point}, and the bytes that only it holds`);
  const warnings = await explained(removePoint(vaultOf(given), point, context.signal));
  warn(context, warnings);
  return { value: { point, removed: true, warnings }, lines: [`Removed the restore point ${point}.`] };
}

async function keygen(_: Context, file: string): Promise<Outcome> {
  const { writeVaultKey } = await import('../../ops/backup/new-key.js');
  await writeVaultKey(file);
  const advice = 'Keep a copy of it away from this machine: without it, the vault cannot be restored.';
  return { value: { file }, lines: [`Wrote a key to ${file}. Name it in SLUICE_VAULT_KEY_FILE.`, advice] };
}

async function status(context: Context): Promise<Listing> {
  const client = await context.connect();
  warn(context, pausedLines(await client.api.getPaused({}, { signal: context.signal })));
  return listing(client.all.listBackups({}, { signal: context.signal }), {
    header: ['STARTED', 'STATE', 'COPIED', 'OF', 'POINT'],
    cells: ({ startedAt, state, copiedBytes, totalBytes, failure, point, removed, warnings }) => [
      ...[formatTime(startedAt ?? ''), removed ? 'removed' : state, formatBytes(copiedBytes), formatBytes(totalBytes)],
      [point, failure, ...warnings].filter(Boolean).join(' '),
    ],
    whenEmpty: 'No backup has run.',
  });
}

async function request(context: Context): Promise<Outcome> {
  const { api } = await context.connect();
  const backup = await api.requestBackup({}, { ...context.patiently, idempotencyKey: randomUUID() });
  return { value: backup, lines: ['Asked the backup role for a backup. "sluice backup status" shows it.'] };
}

async function resume(context: Context, { only }: { only?: keyof Paused }): Promise<Outcome> {
  const { api } = await context.connect();
  const paused = await api.resumeAfterRestore({ body: { only } }, context.patiently);
  const lines = pausedLines(paused);
  return { value: { paused }, lines: lines.length > 0 ? lines : ['Neither backups nor webhooks are paused now.'] };
}

export function addBackupCommands(program: Command, asClient: (command: Command) => void): void {
  const backup = program
    .command('backup')
    .description('back up to a directory or S3, and restore')
    .addHelpText(
      'after',
      examples(
        'sluice backup create /mnt/vault --keep 7',
        'sluice backup verify s3://vaults/sluice',
        'sluice backup restore /mnt/vault --data /var/lib/sluice',
      ),
    );
  copyingOptions(backup.command('create <vault>'))
    .description('back up while serving; a later run copies only what is new')
    .option('--keep <count>', 'then remove all but the latest restore points', countUpTo('--keep', MAX_BACKUPS_KEPT))
    .option('--new-vault', 'begin again where the vault of earlier backups is gone')
    .action(action(create));
  backup.command('list <vault>').alias('ls').description('list restore points').action(action(list));
  backup
    .command('verify <vault>')
    .description('hash all that the restore points need')
    .option('--point <name>', 'only this restore point')
    .option('--rate <rate>', 'read no faster than this, such as 100MB/s', rate('--rate'))
    .option('--data <dir>', 'not needed: verifying reads only the vault')
    .action(action(verify));
  copyingOptions(backup.command('restore <vault>'))
    .description('fill an empty installation that is not running')
    .option('--point <name>', 'the restore point (default: the latest)')
    .option('--accept-damage', 'go on without blobs that the vault has lost, and mark them as damaged')
    .option('--replaces-original', 'the original is gone for good, so do not pause webhooks and scheduled backups')
    .action(action(restore));
  backup.command('remove <vault> <point>').alias('rm').description('remove a restore point').action(action(remove));
  backup
    .command('keygen')
    .description('make a key that encrypts a vault')
    .argument('<file>', 'a new file for the key', parsePath)
    .action(action(keygen));
  asClient(backup.command('status').description("list the installation's backup runs").action(action(status)));
  asClient(backup.command('now').description('ask the backup role for a backup').action(action(request)));
  asClient(
    backup
      .command('resume')
      .description('resume the scheduled backups and the webhooks that a restore has paused')
      .addOption(new Option('--only <what>', 'leave the other paused').choices(['backups', 'webhooks']))
      .action(action(resume)),
  );
  backup
    .command('schedule')
    .description("run a cluster's backup role, which keeps the schedule for SLUICE_BACKUP_VAULT")
    .action(async () => {
      const { runRole } = await import('../../ops/roles/run.js');
      await runRole('backup', undefined, (vault) => process.stdout.write(`Keeping the backup schedule for ${vault}\n`));
    });
}
