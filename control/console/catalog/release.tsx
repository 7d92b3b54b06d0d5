import type { VNode } from 'preact';
import type { ArtifactDetails } from 'sluice-store';
import { Status } from '../../../shared/api/catalog.js';
import { askingIfServed } from '../releases/served.js';
import { StageVersion, UnstageVersion } from '../releases/stage-actions.js';
import { api, isReadOnly, mayOn } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card, Facts } from '../ui/layout.js';
import { State, Tags } from '../ui/values.js';
import { Promote } from './promote.js';

export function ReleaseCard({ artifact }: { artifact: ArtifactDetails }): VNode {
  const { repository, id, status, statusReason, flagged } = artifact;
  const stages = artifact.kind === 'package' ? artifact.stages : undefined;
  const isServable = status !== 'quarantined' && !artifact.damaged;
  function setStatus(values: FormValues): Promise<unknown> {
    const body = {
      status: values.oneOf('status', Status.options) ?? null,
      reason: values.optional('reason'),
      from: { status, statusReason, flagged },
    };
    return askingIfServed('Deprecate', (force) => api.setStatus({ repository, id, body: { ...body, force } }));
  }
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
                {isServable && <StageVersion artifact={artifact} />}
                {artifact.stages.length > 0 && <UnstageVersion artifact={artifact} stages={artifact.stages} />}
              </>
            )}
            {isServable && <Promote artifact={artifact} />}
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
