import type { VNode } from 'preact';
import type { Artifact, ArtifactDetails } from 'sluice-store';
import { Status } from '../../../shared/api/catalog.js';
import { StageVersion, UnstageVersion } from '../releases/stage-actions.js';
import { api, isReadOnly, loadRepositories, may, mayOn } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card, Facts } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { ArtifactLink, nameOf } from '../ui/names.js';
import { State, Tags } from '../ui/values.js';

function Target({ artifact }: { artifact: Artifact }): VNode {
  const repositories = useLoad(loadRepositories);
  return (
    <Loaded of={repositories}>
      {(items) => {
        const options = items
          .filter(
            ({ name, readOnly }) =>
              name !== artifact.repository && !readOnly && (may('upload', name) || may('promote', name)),
          )
          .map(({ name }) => name);
        return (
          <Field
            name="repository"
            label="To the repository"
            required
            options={options}
            hint={options.length > 0 ? 'No bytes are copied.' : 'There is no other repository that you may publish to.'}
          />
        );
      }}
    </Loaded>
  );
}

export function ReleaseCard({ artifact }: { artifact: ArtifactDetails }): VNode {
  const { repository, id, status, statusReason, flagged } = artifact;
  const stages = artifact.kind === 'package' ? artifact.stages : undefined;
  async function promote(values: FormValues): Promise<VNode> {
    const copy = await api.promoteArtifact({ repository, id, body: { repository: values.text('repository') } });
    return (
      <p>
        {copy.outcome === 'unchanged' ? 'It was already' : 'It is now'} in {copy.repository}: <ArtifactLink to={copy} />
      </p>
    );
  }
  const setStatus = (values: FormValues): Promise<unknown> =>
    api.setStatus({
      repository,
      id,
      body: {
        status: values.oneOf('status', Status.options) ?? null,
        reason: values.optional('reason'),
        from: { status, statusReason, flagged },
      },
    });
  return (
    <Card
      title="Release"
      actions={
        mayOn('promote', artifact) && (
          <>
            <Ask label="Set status" run={setStatus}>
              <Field
                name="status"
                label="Status"
                value={status}
                options={['', ...Status.options]}
                placeholder="none"
                hint="A quarantine also reaches its promoted copies, and ends their tokens and running downloads."
              />
              <Field name="reason" label="Reason" hint="It is shown with the artifact." />
            </Ask>
            {artifact.kind === 'package' && !isReadOnly(repository) && (
              <>
                <StageVersion artifact={artifact} />
                {artifact.stages.length > 0 && <UnstageVersion artifact={artifact} stages={artifact.stages} />}
              </>
            )}
            <Ask label="Promote" title={`Promote ${nameOf(artifact)}`} run={promote}>
              <Target artifact={artifact} />
            </Ask>
          </>
        )
      }
    >
      <Facts
        of={{
          Status: status ? <State of={status} /> : 'None',
          Reason: artifact.statusReason,
          Flag: artifact.flag && `${artifact.flag.by} quarantined another copy. ${artifact.flag.reason ?? ''}`,
          Stages: stages && (stages.length > 0 ? <Tags of={stages} /> : 'None'),
        }}
      />
    </Card>
  );
}
