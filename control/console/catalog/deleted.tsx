import type { VNode } from 'preact';
import type { Deletion, Job, Repository } from 'sluice-store';
import { api, may, mayOn } from '../session.js';
import { Ask } from '../ui/dialog.js';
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
  const undo = (deletion: Deletion): Promise<Job> =>
    deletion.kind === 'folder'
      ? api.undeleteFolderAsync({ repository, body: { path: deletion.path, deletionId: deletion.id } })
      : api.undeleteArtifactAsync({ repository, id: deletion.artifact.id });
  return (
    <Listing
      load={(page) => api.listDeletions({ repository, ...page })}
      empty="Nothing has been deleted within the grace period."
      columns={{
        Name: (deletion) => <span class={deletion.kind}>{nameOf(deletion)}</span>,
        Holds: contentOf,
        Deleted: ({ deletedAt }) => <When at={deletedAt} />,
        Actions: (deletion) =>
          mayUndo(deletion) && (
            <Ask
              label="Undelete"
              title={`Undelete ${nameOf(deletion)}`}
              run={(_, running) => runJob(undo(deletion), running)}
            >
              <p>Nothing is overwritten. A path that has a later revision keeps that as its current one.</p>
            </Ask>
          ),
      }}
    />
  );
}
