import type { VNode } from 'preact';
import { type Deletion, type Repository, SluiceHttpError } from 'sluice-store';
import { here, param } from '../place.js';
import { api, may, mayOn } from '../session.js';
import { Ask, NextStep, type Running } from '../ui/dialog.js';
import { runJob } from '../ui/jobs.js';
import { exactNameOf } from '../ui/names.js';
import { Listing } from '../ui/table.js';
import { When } from '../ui/values.js';

function nameOf(deletion: Deletion): string {
  if (deletion.kind === 'folder') return deletion.path;
  const { artifact, artifacts } = deletion;
  return artifacts > 1 ? `${exactNameOf(artifact)} and ${artifacts - 1} before it` : exactNameOf(artifact);
}

function contentOf(deletion: Deletion): string {
  if (deletion.kind === 'artifact' && deletion.artifact.kind === 'package') return 'A version';
  return deletion.artifacts === 1 ? 'A revision' : `${deletion.artifacts.toLocaleString()} revisions`;
}

export function Deleted({ name: repository }: Repository): VNode {
  const mayUndo = (deletion: Deletion): boolean =>
    deletion.kind === 'folder'
      ? may('delete', repository, { kind: 'asset', key: deletion.path.slice(0, -1) })
      : mayOn('delete', deletion.artifact);
  async function undo(deletion: Deletion, running: Running, skipTaken = false): Promise<unknown> {
    if (deletion.kind === 'artifact')
      return runJob(api.undeleteArtifactAsync({ repository, id: deletion.artifact.id }), running);
    const body = { path: deletion.path, deletionId: deletion.id, skipTaken };
    return runJob(api.undeleteFolderAsync({ repository, body }), running).catch((error: unknown) => {
      if (!(error instanceof SluiceHttpError) || error.reason !== 'name_taken') throw error;
      return new NextStep({
        label: 'Undelete the others',
        children: <p>{error.serverMessage} Or leave such files deleted, and bring back the others.</p>,
        run: (_, again) => undo(deletion, again, true),
      });
    });
  }
  const deletionId = param('deletion');
  return (
    <Listing
      load={(page) => api.listDeletions({ repository, deletionId, ...page })}
      empty={
        deletionId ? 'Nothing of this folder is still deleted.' : 'Nothing has been deleted within the grace period.'
      }
      columns={{
        Name: (deletion) =>
          deletion.kind === 'folder' ? (
            <a class="folder" href={here({ deletion: deletion.id })}>
              {deletion.path}
            </a>
          ) : (
            nameOf(deletion)
          ),
        Holds: contentOf,
        Deleted: ({ deletedAt }) => <When at={deletedAt} />,
        Actions: (deletion) =>
          mayUndo(deletion) && (
            <Ask label="Undelete" title={`Undelete ${nameOf(deletion)}`} run={(_, running) => undo(deletion, running)}>
              <p>Nothing that is there now is overwritten.</p>
            </Ask>
          ),
      }}
    />
  );
}
