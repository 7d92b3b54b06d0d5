import type { VNode } from 'preact';
import type { Artifact } from 'sluice-store';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { shellWord } from '../../../shared/shell.js';
import { link } from '../place.js';
import type { Trail } from './layout.js';

export function nameOf(artifact: Artifact): string {
  return artifact.kind === 'asset' ? artifact.path : formatIdentity(artifact);
}

/** For a list in which a path may stand several times. */
export function exactNameOf(artifact: Artifact): string {
  return artifact.kind === 'asset' ? `${artifact.path}, revision ${artifact.revision}` : nameOf(artifact);
}

export function fileNameOf(artifact: Artifact): string {
  return artifact.kind === 'asset'
    ? (artifact.path.split('/').at(-1) ?? '')
    : `${artifact.name}-${artifact.version}.upack`;
}

export function linkTo({ repository, id }: Pick<Artifact, 'repository' | 'id'>): string {
  return link('artifact', { repository, id });
}

export function ArtifactLink({ to, text = nameOf(to) }: { to: Artifact; text?: string }): VNode {
  return <a href={linkTo(to)}>{text}</a>;
}

/** The repository, and each folder that `path` lies in. */
export function folderTrail(repository: string, path: string): Trail {
  const folders = path.split('/').slice(0, -1);
  return [
    [repository, link('repository', { repository, tab: 'files' })],
    ...folders.map((folder, index): Trail[number] => [
      folder,
      link('repository', { repository, prefix: `${folders.slice(0, index + 1).join('/')}/` }),
    ]),
  ];
}

/** Has the browser save what a URL holds. */
export function saveAs(href: string, fileName: string): void {
  Object.assign(document.createElement('a'), { href, download: fileName }).click();
}

/** A command to paste. A name that begins with a hyphen would be taken for a flag, so it follows `--`. */
export function sluiceLine(words: string[], ...names: string[]): string {
  const end = names.some((name) => name.startsWith('-')) ? ['--'] : [];
  return ['sluice', ...words, ...end, ...names].map(shellWord).join(' ');
}
