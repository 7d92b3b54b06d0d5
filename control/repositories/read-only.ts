import { SluiceError } from '../../shared/errors.js';
import type { Change } from '../history/changes.js';

/** A quarantine must stay possible, and references only protect. */
const FROZEN: ReadonlySet<Change['type']> = new Set([
  ...(['published', 'deleted', 'undeleted', 'moved', 'annotated', 'staged', 'unstaged'] as const).map(
    (verb) => `artifact.${verb}` as const,
  ),
  'repository.purged',
]);

export function requireWritable({ name, readOnly }: { name: string; readOnly: boolean }): void {
  if (readOnly) throw new SluiceError('read_only', `${name} is read-only. Someone who manages it can change that.`);
}

/** Every change passes here, so no route can forget the rule. One in a shared transaction must have been refused before. */
export function checkChange({ type, repository }: Change, readOnlyIds: readonly number[]): void {
  if (repository && FROZEN.has(type))
    requireWritable({ name: repository.name, readOnly: readOnlyIds.includes(repository.id) });
}
