import { randomUUID } from 'node:crypto';
import type { Command } from 'commander';
import type { z } from 'zod';
import { type Prefetch, type Site, SiteSettings } from '../../shared/api/sites.js';
import { PREFETCH_RULE_FORMS } from '../../shared/api/prefetch-rules.js';
import { formatBytes, formatRate } from '../../shared/sizes.js';
import { isNone, parseSpan } from '../arguments.js';
import { nameOf, openArtifact } from '../artifact-name.js';
import { EXIT, usageError } from '../exit.js';
import { examples, timeoutOption } from '../help.js';
import { parseLimitFlags } from '../limit-flags.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { counted, formatDuration, formatTime, table } from '../terminal/text.js';

interface SiteFlags {
  url?: string;
  network?: string[];
  repository?: string[];
  prefetch?: string[];
  bytesPerSecond?: string;
  offline?: string;
}

function secondsOf(flag: string, text: string): number {
  const ms = text === '0' || isNone(text) ? 0 : parseSpan(text);
  if (ms === undefined) throw usageError(`${flag} is a span (1h, 7d, 4w), or 0.`);
  return ms / 1000;
}

function settingsOf(flags: SiteFlags): z.input<typeof SiteSettings> {
  const list = (given: string[] | undefined): string[] | undefined => given?.filter((text) => !isNone(text));
  return {
    ...parseLimitFlags(SiteSettings.pick({ bytesPerSecond: true }), flags),
    url: flags.url !== undefined && isNone(flags.url) ? null : flags.url,
    networks: list(flags.network),
    repositories: list(flags.repository),
    prefetch: list(flags.prefetch),
    offlineSeconds: flags.offline === undefined ? undefined : secondsOf('--offline', flags.offline),
  };
}

function lagOf({ status }: Site): string {
  if (!status) return '-';
  return status.pendingArtifacts === 0
    ? 'none'
    : `${formatDuration(status.lagSeconds * 1000)}, ${formatBytes(status.pendingBytes)}`;
}

function hitRateOf({ status }: Site): string {
  const all = status ? status.hits + status.misses : 0;
  return status && all > 0 ? `${Math.floor((100 * status.hits) / all)}%` : '-';
}

function cacheOf({ status }: Site): string {
  return status ? `${formatBytes(status.cachedBytes)} of ${formatBytes(status.cacheSize)}` : '-';
}

function shown(site: Site): Outcome {
  const { status } = site;
  const rows = [
    ['Site', site.name],
    ['State', site.state + (status ? `, last heard ${formatTime(status.seenAt)}` : '')],
    ['URL', site.url ?? '-'],
    ['Networks', site.networks.join(' ') || '-'],
    ['Repositories', site.repositories === null ? 'all' : site.repositories.join(' ') || 'none'],
    ['Prefetch', site.prefetch.join(' ') || '-'],
    ['Link cap', site.bytesPerSecond === null ? 'none' : formatRate(site.bytesPerSecond)],
    ['Offline window', site.offlineSeconds === 0 ? 'none' : formatDuration(site.offlineSeconds * 1000)],
  ];
  if (status)
    rows.push(
      ['Lag', lagOf(site)],
      ['Cache', cacheOf(site)],
      ['Now', `${counted(status.downloads, 'download')}, ${formatRate(status.linkBytesPerSecond)} over the link`],
      ['Hit rate', `${hitRateOf(site)} since ${formatTime(status.countedSince)}`],
      [
        'Bytes',
        `${formatBytes(status.servedBytes)} served, ${formatBytes(status.linkBytes)} fetched, ${formatBytes(status.savedBytes)} saved`,
      ],
      ['Problem', status.problem ?? '-'],
    );
  return { value: site, lines: table(rows) };
}

async function list(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listSites({}, { signal: context.signal }), {
    header: ['SITE', 'STATE', 'LAG', 'HIT RATE', 'SAVED', 'CACHE', 'PROBLEM'],
    cells: (site) => [
      ...[site.name, site.state, lagOf(site), hitRateOf(site)],
      ...[site.status ? formatBytes(site.status.savedBytes) : '-', cacheOf(site), site.status?.problem ?? '-'],
    ],
    whenEmpty: 'There are no sites.',
  });
}

async function create(context: Context, name: string, flags: SiteFlags): Promise<Outcome> {
  const body = { name, ...settingsOf(flags) };
  const { api } = await context.connect();
  const site = await api.createSite({ body }, { ...context.patiently, idempotencyKey: randomUUID() });
  context.status.note(
    `Created the site ${name}. Give its gateway this key as SLUICE_SITE_KEY. It is shown only this once.`,
  );
  return { value: site, lines: [site.secret] };
}

async function show(context: Context, name: string): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.getSite({ name }, { signal: context.signal }));
}

async function set(context: Context, name: string, flags: SiteFlags): Promise<Outcome> {
  const body = settingsOf(flags);
  if (Object.values(body).every((value) => value === undefined))
    throw usageError('Give at least one setting to change.');
  const { api } = await context.connect();
  return shown(await api.updateSite({ name, body }, { signal: context.signal }));
}

async function rotate(context: Context, name: string, { overlap }: { overlap: string }): Promise<Outcome> {
  const overlapSeconds = secondsOf('--overlap', overlap);
  const { api } = await context.connect();
  if (overlapSeconds === 0) await context.confirm(`End the present key of ${name} at once`);
  const site = await api.rotateSiteKey(
    { name, body: { overlapSeconds } },
    { ...context.patiently, idempotencyKey: randomUUID() },
  );
  context.status.note(`Restart the gateway of ${name} with this key. It is shown only this once.`);
  return { value: site, lines: [site.secret] };
}

async function revoke(context: Context, name: string): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Revoke the key of ${name}, which stops its gateway from serving`);
  await api.revokeSiteKey({ name }, { signal: context.signal });
  return {
    value: { name, revoked: true },
    lines: [`Revoked the key of ${name}. "sluice site rotate ${name}" makes a new one.`],
  };
}

async function remove(context: Context, name: string): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Delete the site ${name} and its key`);
  await api.deleteSite({ name }, { signal: context.signal });
  return {
    value: { name, deleted: true },
    lines: [`Deleted the site ${name}. Its cache stays on its disk until you delete that folder.`],
  };
}

async function prefetch(
  context: Context,
  text: string,
  flags: { site?: string; wait?: boolean; timeout: number },
): Promise<Outcome> {
  const { client, artifact } = await openArtifact(context, text, { chosen: true });
  const summary = ({ sites }: Prefetch): string => sites.map(({ site, state }) => `${site}: ${state}`).join(', ');
  let noted = '';
  function onProgress(status: Prefetch): void {
    if (summary(status) !== noted) context.status.note((noted = summary(status)));
  }
  const options = {
    ...context.patiently,
    site: flags.site,
    timeoutMs: flags.wait ? flags.timeout * 1000 : 0,
    onProgress,
  };
  const value = await client.prefetch(artifact.repository, artifact.id, options);
  if (value.sites.length === 0)
    return { value, lines: [`No site reads ${artifact.repository}, so there is nothing to prefetch.`] };
  const rows = value.sites.map(({ site, state, doneBytes, problem }) => [
    site,
    state,
    `${formatBytes(doneBytes)} of ${formatBytes(artifact.size)}`,
    problem ?? '-',
  ]);
  const lines = table([['SITE', 'STATE', 'HAS', 'PROBLEM'], ...rows]);
  if (!flags.wait || value.ready) return { value, lines };
  const hasFailed = value.sites.some(({ state }) => state === 'failed');
  const verdict = hasFailed
    ? `A site has failed to fetch ${nameOf(artifact)}.`
    : `${nameOf(artifact)} has not reached every site within ${flags.timeout} s.`;
  return { value, lines: [...lines, verdict], exitCode: hasFailed ? EXIT.other : EXIT.temporary };
}

function withSettings(command: Command): Command {
  const repeated = (text: string, earlier: string[] = []): string[] => [...earlier, text];
  return command
    .option('--prefetch <rule>', 'what it fetches ahead; may be repeated', repeated)
    .option(
      '--repository <name>',
      'what its key reads, or *; may be repeated (default: those it prefetches, or else all)',
      repeated,
    )
    .option('--bytes-per-second <size>', 'the cap on its link, in each direction')
    .option('--offline <span>', 'how long it serves known keys while it is cut off, such as 12h or 7d')
    .option('--url <url>', 'where clients reach its gateway')
    .option('--network <cidr>', 'clients here take their bytes from that URL; may be repeated', repeated)
    .addHelpText('after', `\nA rule is ${PREFETCH_RULE_FORMS}.`);
}

export function addSiteCommands(program: Command): void {
  const site = program
    .command('site')
    .description('manage other sites, and what they fetch ahead')
    .addHelpText(
      'after',
      examples(
        "sluice site create berlin --bytes-per-second 10MB --prefetch 'releases:*@prod'",
        'sluice site prefetch releases:web/shop@1.5.0 --wait',
      ),
    );
  site
    .command('list', { isDefault: true })
    .alias('ls')
    .description("list each site's state, lag, hit rate and bytes saved")
    .action(action(list));
  withSettings(site.command('create <name>'))
    .description('create a site, and print its key alone on stdout')
    .action(action(create));
  site.command('show <name>').description('show a site').action(action(show));
  withSettings(site.command('set <name>'))
    .description('change a site; a repeated flag replaces its whole list, and "none" clears a setting')
    .action(action(set));
  site
    .command('prefetch <artifact>')
    .description('have sites fetch a version or a file now')
    .option('--site <name>', 'only this site (default: every site that reads the repository)')
    .option('--wait', 'wait until they have it, and exit with an error if one fails')
    .addOption(timeoutOption('how long --wait waits', 60))
    .action(action(prefetch));
  site
    .command('rotate <name>')
    .description('give a site a new key, and print it alone on stdout')
    .option('--overlap <span>', 'how long the old key works on, such as 1h, 7d or 0', '1d')
    .action(action(rotate));
  site.command('revoke <name>').description("revoke a site's key, at once").action(action(revoke));
  site.command('delete <name>').description('delete a site').action(action(remove));
}
