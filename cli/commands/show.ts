import type { Command } from 'commander';
import type { ArtifactDetails, ContentCheck } from '../../shared/api/catalog.js';
import { codeOf } from '../../shared/errors.js';
import { formatBytes } from '../../shared/sizes.js';
import { ARTIFACT_HELP, at, nameOf, openArtifact, titleOf } from '../artifact-name.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { collect, type Outcome } from '../terminal/print.js';
import { formatTime, table } from '../terminal/text.js';

/** A key that may see the record need not be allowed its surroundings. */
function unlessForbidden<Item>(items: AsyncIterable<Item>): Promise<Item[] | undefined> {
  return collect(items).catch((error: unknown) => {
    if (['forbidden', 'unauthorized'].includes(codeOf(error) ?? '')) return undefined;
    throw error;
  });
}

function rows(title: string, values: string[] = []): string[][] {
  return values.map((value, index) => [index === 0 ? title : '', value]);
}

function describeCheck(check: ContentCheck): string[] {
  if (check.state === 'failed') return ['corrupt, so it is served only when named', check.problem ?? ''];
  return [check.state === 'passed' ? 'stored and deflated entries checked' : 'not checked yet'];
}

function withReason(text: string, reason: string | undefined): string {
  return reason === undefined ? text : `${text}: ${reason}`;
}

function provenanceRows({ provenance: { first, promotions, claims = {} }, publishedBy }: ArtifactDetails): string[][] {
  const describe = ({ time, by, repository }: typeof first): string =>
    `${formatTime(time)} by ${by}, in ${repository ?? 'another repository'}`;
  return [
    ...rows('First published', promotions.length > 0 || first.by !== publishedBy ? [describe(first)] : []),
    ...rows('Promoted', promotions.map(describe)),
    ...rows(
      'Claims',
      Object.entries(claims).map(([name, value]) => `${name}: ${value}`),
    ),
  ];
}

async function show(context: Context, text: string): Promise<Outcome> {
  const { client, artifact, options } = await openArtifact(context, text, { chosen: true });
  const details = await client.api.getArtifact(at(artifact), options);
  const references = await unlessForbidden(client.all.listReferences(at(artifact), options));
  const pack = details.kind === 'package' ? details : undefined;
  const identity = pack && { repository: pack.repository, group: pack.group, name: pack.name, version: pack.version };
  const dependants = identity && (await unlessForbidden(client.all.listDependants(identity, options)));
  const { flag } = details;
  const lines = table([
    ['Artifact', titleOf(details)],
    ['Id', details.id],
    ['Size', formatBytes(details.size)],
    ['SHA-256', details.sha256],
    ['Published', `${formatTime(details.createdAt)} by ${details.publishedBy}`],
    ...rows('Copied from', details.copiedFrom && [titleOf(details.copiedFrom)]),
    ...provenanceRows(details),
    ['Status', withReason(details.status ?? 'none', details.statusReason)],
    ...rows(
      'Flag',
      flag && [withReason(`${flag.by} quarantined another copy at ${formatTime(flag.time)}`, flag.reason)],
    ),
    ...rows('Bytes', details.damaged ? ['damaged in the store; upload them again to repair them'] : []),
    ...rows('Content', pack && describeCheck(pack.contentCheck)),
    ...rows(
      'Stages',
      pack?.stages.map((stage) => (pack.servedBy.includes(stage) ? `${stage} (served)` : stage)),
    ),
    ...rows('Labels', details.labels),
    ...rows(
      'Metadata',
      Object.entries(details.metadata).map(([key, value]) => `${key}: ${JSON.stringify(value)}`),
    ),
    ...rows(
      'Depends on',
      pack?.dependencies.map((dependency) => dependency.text),
    ),
    ...rows(
      'Needed by',
      dependants?.map((dependant) => nameOf(dependant.artifact)),
    ),
    ...rows(
      'References',
      references?.map(({ key }) => key),
    ),
  ]);
  return { value: { ...details, dependants, references }, lines };
}

export function addShowCommand(program: Command): void {
  program
    .command('show <artifact>')
    .description("show an artifact's origin, properties, release state and dependencies")
    .addHelpText('after', ARTIFACT_HELP)
    .addHelpText('after', examples('sluice show releases/tools/app.zip', 'sluice show releases:web/shop@latest'))
    .action(action(show));
}
