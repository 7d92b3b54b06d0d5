import { access, constants, stat, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, resolve } from 'node:path';
import { type Command, Option } from 'commander';
import type { Block, Section } from '../../bench/report/sections.js';
import type { Needs } from '../../bench/sizing/model.js';
import type { Installation } from '../../bench/targets/target.js';
import { MAX_SITES } from '../../shared/limits.js';
import { countUpTo } from '../arguments.js';
import { chooseServer, variable } from '../connect.js';
import { CliError, EXIT, usageError } from '../exit.js';
import { isStdout, isStream, writeStream } from '../files/streams.js';
import { examples } from '../help.js';
import { duration, percentage, rate, size } from '../quantities.js';
import { action, type Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { table } from '../terminal/text.js';

const MAX_AGENTS = 1_000_000;
const MAX_COPIES = 20;
const MAX_YEARS = 20;

type Parser = (flag: string) => (text: string) => number;

const upTo =
  (most: number): Parser =>
  (flag) =>
    countUpTo(flag, most);
const zeroTo =
  (most: number): Parser =>
  (flag) =>
  (text) =>
    text === '0' ? 0 : countUpTo(`${flag}, unless 0,`, most)(text);

/** Each need's flag, its parser, what is assumed without it, and its help. */
const NEEDS = {
  dataBytes: ['--data-size <size>', size, '4TB', 'what the store holds today'],
  agents: ['--agents <count>', upTo(MAX_AGENTS), '200', 'how many fetch one package in a rollout'],
  packageBytes: ['--package-size <size>', size, '500MiB', "that package's size"],
  windowSeconds: ['--window <time>', duration, '15m', 'how long the rollout may take'],
  linkBytesPerSecond: ['--link <rate>', rate, '10Gbit', 'the speed of the link that the agents share'],
  replicas: ['--replicas <count>', upTo(MAX_COPIES), '1', "copies that the store's disks keep of each byte"],
  revisionShare: ['--revisions <percent>', percentage, '20%', 'earlier revisions, on top of the data'],
  growthPerYear: ['--growth <percent>', percentage, '25%', 'growth in a year'],
  years: ['--years <count>', zeroTo(MAX_YEARS), '3', 'how far to plan'],
  backups: ['--backups <count>', zeroTo(MAX_COPIES), '1', 'full backups to keep'],
  sites: ['--sites <count>', zeroTo(MAX_SITES), '0', 'other sites, each with a gateway of its own'],
  siteAgents: ['--site-agents <count>', upTo(MAX_AGENTS), '50', 'further agents at each of them'],
  siteLinkBytesPerSecond: ['--site-link <rate>', rate, '100Mbit', 'the speed of the link to each of them'],
} satisfies Record<keyof Needs, [string, Parser, string, string]>;

interface Flags {
  against?: string;
  tokenFile?: string;
  dir?: string;
  full?: boolean;
  only?: string;
  maxTime?: number;
  maxDisk?: number;
  maxTraffic?: number;
  html?: string;
  force?: boolean;
}

function needsOf(given: Record<string, string | undefined>): { needs: Needs; assumed: string[]; linkIsKnown: boolean } {
  const assumed: string[] = [];
  function read(name: keyof Needs): number {
    const [flags, parser, usual] = NEEDS[name];
    const option = new Option(flags);
    const [flag, text] = [`--${option.name()}`, given[option.attributeName()]];
    if (text === undefined && (given.sites !== undefined || !name.startsWith('site'))) assumed.push(`${flag} ${usual}`);
    return parser(flag)(text ?? usual);
  }
  const needs = {
    dataBytes: read('dataBytes'),
    agents: read('agents'),
    packageBytes: read('packageBytes'),
    windowSeconds: read('windowSeconds'),
    linkBytesPerSecond: read('linkBytesPerSecond'),
    replicas: read('replicas'),
    revisionShare: read('revisionShare'),
    growthPerYear: read('growthPerYear'),
    years: read('years'),
    backups: read('backups'),
    sites: read('sites'),
    siteAgents: read('siteAgents'),
    siteLinkBytesPerSecond: read('siteLinkBytesPerSecond'),
  };
  if (needs.sites === 0 && (given.siteAgents ?? given.siteLink) !== undefined)
    throw usageError('--site-agents and --site-link go with --sites.');
  return { needs, assumed, linkIsKnown: given.link !== undefined };
}

/** An unset shell variable must not come to mean the current directory, or no installation. */
function filled(flag: string): (text: string) => string {
  return (text) => {
    if (text.trim() === '') throw usageError(`${flag} is empty.`);
    return text;
  };
}

/** Before the run, so that a typing error does not cost an hour's measurements. */
async function checkWritable(file: string, force: boolean): Promise<void> {
  if (await isStream(file)) return;
  const found = await stat(file).catch(() => undefined);
  if (found?.isDirectory() || /[/\\]$/.test(file))
    throw usageError(`--html takes a file's name, and ${file} is a folder.`);
  if (found && !force) throw new CliError('file_exists', `${file} exists. Add --force to replace it.`);
  await access(found ? file : dirname(file), constants.W_OK);
}

async function placeOf(
  context: Context,
  { against, tokenFile, dir = tmpdir() }: Flags,
): Promise<{ directory: string } | Installation> {
  if (against === undefined) {
    if (tokenFile !== undefined)
      throw usageError('--token-file goes with --against. A throwaway instance has its own key.');
    if (!(await stat(dir)).isDirectory()) throw usageError(`--dir takes a folder, and ${dir} is not one.`);
    return { directory: resolve(dir) };
  }
  const server = await chooseServer({ baseUrl: against, ...(tokenFile !== undefined && { tokenFile }) }, process.env);
  const { token } = server;
  if (token === undefined) throw usageError('--against needs an API key, not an OIDC token.');
  await context.confirm(`Load ${server.baseUrl} as hard as it goes, which slows its other clients`);
  return { ...server, token, caFile: variable(process.env, 'SLUICE_CA_FILE') ?? server.caFile };
}

function linesOf(block: Block): string[] {
  if (block.kind === 'table') return table([block.header, ...block.rows]);
  return block.kind === 'list' ? block.items.map((item) => `- ${item}`) : [block.text];
}

function sectionLines({ title, blocks }: Section): string[] {
  return [title.toUpperCase(), ...blocks.flatMap((block) => [...linesOf(block), ''])];
}

async function bench(context: Context, flags: Flags, command: Command): Promise<Outcome> {
  const question = needsOf(command.opts());
  const { FULL, PARTS, QUICK } = await import('../../bench/matrix.js');
  const only =
    flags.only
      ?.toLowerCase()
      .split(/[\s,]+/)
      .filter(Boolean) ?? PARTS;
  if (only.length === 0 || only.some((part) => !PARTS.includes(part)))
    throw usageError(`--only takes some of ${PARTS.join(',')}.`);
  if (flags.html !== undefined) await checkWritable(flags.html, flags.force ?? false);
  const place = await placeOf(context, flags);

  const profile = flags.full ? FULL : QUICK;
  const bounds = {
    seconds: flags.maxTime ?? profile.bounds.seconds,
    diskBytes: flags.maxDisk ?? profile.bounds.diskBytes,
    trafficBytes: flags.maxTraffic ?? profile.bounds.trafficBytes,
  };
  const { renderHtml, runBench, sectionsOf } = await import('../../bench/index.js');
  const note = (line: string): void => context.status.note(line);
  const report = await runBench({
    place,
    profile: { ...profile, bounds },
    only,
    ...question,
    signal: context.signal,
    note,
  });
  if (flags.html !== undefined) {
    const html = Buffer.from(renderHtml(report));
    await ((await isStream(flags.html))
      ? writeStream(flags.html, [html])
      : writeFile(flags.html, html, { flag: flags.force ? 'w' : 'wx' }));
  }
  const isWhole = !report.leftOut.some(({ failed }) => failed) && report.cells.length + report.fairness.length > 0;
  return {
    value: report,
    lines: isStdout(flags.html) ? [] : sectionsOf(report).flatMap(sectionLines).slice(0, -1),
    exitCode: isWhole ? EXIT.done : EXIT.other,
  };
}

export function addBenchCommand(program: Command): void {
  const command = program
    .command('bench')
    .description('measure what a machine or an installation can carry, and size one')
    .option(
      '--dir <dir>',
      'run the throwaway instance on this disk (default: the temporary directory)',
      filled('--dir'),
    )
    .addOption(
      new Option('--against <url>', 'load this installation instead, in a scratch repository')
        .argParser(filled('--against'))
        .conflicts('dir'),
    )
    .option('--token-file <file>', "a file with an admin's key for it, in place of SLUICE_TOKEN")
    .option('--full', 'the whole matrix, up to 5 GiB, in place of the quick profile')
    .option('--only <parts>', 'some of rollout,get,range,catalog,mixed,put,multipart,fairness')
    .option('--max-time <time>', 'stop measuring after this (default: 110s; full: 1h)', duration('--max-time'))
    .option('--max-disk <size>', 'the most to keep on the store (default: 4GiB; full: 300GiB)', size('--max-disk'))
    .option('--max-traffic <size>', 'the most to send and receive (default: 100GiB; full: 2TiB)', size('--max-traffic'))
    .option('--html <file>', 'also write a report with charts', filled('--html'))
    .option('--force', 'replace that file')
    .addHelpText(
      'after',
      examples(
        'sluice bench --dir /srv --html report.html',
        'sluice bench --data-size 4TB --agents 800 --package-size 500MiB --window 15m --link 10Gbit',
        'sluice bench --against https://sluice.example.com --token-file admin.token',
      ),
    )
    .action(action(bench));
  command.optionsGroup('What to size for:');
  for (const [flags, , usual, about] of Object.values(NEEDS)) command.option(flags, `${about} (default: ${usual})`);
}
