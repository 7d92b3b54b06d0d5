import type { VNode } from 'preact';
import type { PackageArtifact, Stage } from 'sluice-store';
import { objectOf } from '../../../shared/api/grant-scope.js';
import { api, isReadOnly, may } from '../session.js';
import { Ask, NextStep } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';

// Each action sends the version of the stage that its dialog describes.

const REASON = <Field name="reason" label="Reason" hint="It is recorded with the change." />;

function Steps({ value }: { value?: string }): VNode {
  return (
    <Field
      name="percent"
      label="Percent of the hosts"
      value={value}
      placeholder="All at once"
      hint="Such as 10, 50, 100. Each step follows when the one before has succeeded."
    />
  );
}

function stepsIn(values: FormValues): string | undefined {
  return values.optional('percent')?.replace(/\s*%|(?<=,)\s+/g, '');
}

function describe({ stage, serves, rollout }: Stage): string {
  const rolling = rollout ? `, and ${rollout.artifact.version} is at ${rollout.percent}% of its hosts` : '';
  return `${stage} serves ${serves?.version ?? 'nothing'}${rolling}.`;
}

function stageNamedIn(values: FormValues, { repository, group, name }: PackageArtifact): Promise<Stage> {
  return api.getStage({ repository, group, name, stage: values.text('stage') });
}

export function StageVersion({ artifact }: { artifact: PackageArtifact }): VNode {
  const { repository, id, version } = artifact;
  async function look(first: FormValues): Promise<NextStep> {
    const seen = await stageNamedIn(first, artifact);
    const { stage, version: ifMatch } = seen;
    return new NextStep({
      label: `Stage ${version} on ${stage}`,
      verb: 'Stage',
      children: (
        <>
          <p>
            {describe(seen)} {seen.rollout && seen.rollout.artifact.id !== id && 'This ends that rollout.'}
          </p>
          {seen.serves?.id !== id && <Steps />}
          {REASON}
        </>
      ),
      run: (values) =>
        api.stageVersion(
          { repository, id, stage, percent: stepsIn(values), reason: values.optional('reason') },
          { ifMatch },
        ),
    });
  }
  return (
    <Ask label="Stage" verb="Next" run={look}>
      <Field name="stage" label="Stage" required hint="Such as test or production." />
    </Ask>
  );
}

export function UnstageVersion({ artifact, stages }: { artifact: PackageArtifact; stages: string[] }): VNode {
  const { repository, id, version } = artifact;
  async function look(first: FormValues): Promise<NextStep> {
    const seen = await stageNamedIn(first, artifact);
    const { stage, serves, previous, version: ifMatch } = seen;
    return new NextStep({
      label: `Take ${version} out of ${stage}`,
      verb: 'Unstage',
      danger: true,
      children: (
        <>
          <p>
            {describe(seen)} It will serve {(serves?.id === id ? previous : serves)?.version ?? 'nothing'}.
          </p>
          {REASON}
        </>
      ),
      run: (values) => api.unstageVersion({ repository, id, stage, reason: values.optional('reason') }, { ifMatch }),
    });
  }
  return (
    <Ask label="Unstage" verb="Next" run={look}>
      <Field name="stage" label="Stage" options={stages} />
    </Ask>
  );
}

export function StageActions({ of }: { of: Stage }): VNode | undefined {
  const { repository, group, name, stage, serves, previous, rollout, version: ifMatch } = of;
  if (isReadOnly(repository) || !may('promote', repository, objectOf({ kind: 'package', group, name })))
    return undefined;
  const change = (values: FormValues): Parameters<typeof api.rollBackStage>[0] => ({
    repository,
    body: { group, name, stage, reason: values.optional('reason') },
  });
  function advance(values: FormValues, { artifact, maxFailures }: NonNullable<Stage['rollout']>): Promise<unknown> {
    const percent = stepsIn(values);
    const plan = percent === undefined ? {} : { percent, maxFailures };
    return api.stageVersion(
      { repository, id: artifact.id, stage, ...plan, reason: values.optional('reason') },
      { ifMatch },
    );
  }
  return (
    <>
      {rollout && (
        <Ask
          label="Advance"
          title={`Advance ${rollout.artifact.version} on ${stage}`}
          run={(values) => advance(values, rollout)}
        >
          <p>{describe(of)} Hosts that have failed try again.</p>
          <Steps value={rollout.steps.filter((step) => step > rollout.percent).join(', ')} />
          {REASON}
        </Ask>
      )}
      {rollout?.halted === null && (
        <Ask
          label="Halt"
          title={`Halt the rollout on ${stage}`}
          run={(values) => api.haltRollout(change(values), { ifMatch })}
        >
          <p>No further host gets {rollout.artifact.version}. Those that have it keep it.</p>
          {REASON}
        </Ask>
      )}
      {serves && (rollout ?? previous) && (
        <Ask
          danger
          label="Roll back"
          title={`Roll ${stage} back`}
          run={(values) => api.rollBackStage(change(values), { ifMatch })}
        >
          <p>
            {rollout
              ? `This ends the rollout of ${rollout.artifact.version}, so that its hosts go back to ${serves.version}.`
              : `This takes ${serves.version} out of the stage, so that its agents get ${previous?.version ?? ''}.`}
          </p>
          {REASON}
        </Ask>
      )}
    </>
  );
}
