import type { VNode } from 'preact';
import type { Artifact } from 'sluice-store';
import { formatBytes } from '../../../shared/sizes.js';
import { api, loadRepositories, may, mayOn } from '../session.js';
import { Ask, NextStep, type Running } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { ignoring, useLoad } from '../ui/loading.js';
import { ArtifactLink, nameOf } from '../ui/names.js';
import { When } from '../ui/values.js';

/** What has the artifact's name in another repository. */
async function namesake(artifact: Artifact, repository: string): Promise<Artifact | null> {
  const finding =
    artifact.kind === 'asset'
      ? api.getAsset({ repository, path: artifact.path })
      : api.resolvePackage({ repository, group: artifact.group, name: artifact.name, version: artifact.version });
  return (await finding.catch(ignoring('not_found'))) ?? null;
}

export function Promote({ artifact }: { artifact: Artifact }): VNode | undefined {
  const { data: repositories = [] } = useLoad(loadRepositories);
  const targets = repositories
    .filter(
      ({ name, readOnly }) =>
        name !== artifact.repository && !readOnly && (may('upload', name) || may('promote', name)),
    )
    .map(({ name }) => name);

  async function promote(body: { repository: string; replaces?: string | null | undefined }): Promise<VNode> {
    const copy = await api.promoteArtifact({ repository: artifact.repository, id: artifact.id, body });
    return (
      <p>
        {copy.outcome === 'unchanged' ? 'It was already' : 'It is now'} in {copy.repository}: <ArtifactLink to={copy} />
      </p>
    );
  }

  async function look(values: FormValues, { signal }: Running): Promise<VNode | NextStep> {
    const repository = values.text('repository');
    const mayThere = (...actions: Parameters<typeof mayOn>[0][]): boolean =>
      actions.some((action) => mayOn(action, { ...artifact, repository }));
    // The server then refuses other bytes, and says why.
    if (!mayThere('overwrite')) return promote({ repository });
    const there = mayThere('list', 'read', 'promote') ? await namesake(artifact, repository) : undefined;
    signal.throwIfAborted();
    const body = { repository, replaces: there === null ? null : there?.sha256 };
    const isReplaceable =
      artifact.kind === 'asset' || repositories.some((each) => each.name === repository && each.allowVersionReplace);
    if (there === null || there?.sha256 === artifact.sha256 || !isReplaceable) return promote(body);
    return new NextStep({
      label: `Replace ${nameOf(artifact)} in ${repository}`,
      verb: 'Replace',
      danger: true,
      children: there ? (
        <p>
          {repository} has other bytes under this name: {formatBytes(there.size)}, from <When at={there.createdAt} />.
        </p>
      ) : (
        <p>You cannot see whether {repository} has other bytes under this name. If it has, they are replaced.</p>
      ),
      run: () => promote(body),
    });
  }

  if (targets.length === 0) return undefined;
  return (
    <Ask label="Promote" title={`Promote ${nameOf(artifact)}`} run={look}>
      <Field name="repository" label="To the repository" required options={targets} hint="No bytes are copied." />
    </Ask>
  );
}
