import type { VNode } from 'preact';
import type { Repository, Retention } from 'sluice-store';
import { formatBytes } from '../../../shared/sizes.js';
import { api, may } from '../session.js';
import { Ask, NextStep } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card, Facts } from '../ui/layout.js';
import { exactNameOf } from '../ui/names.js';
import { Listing } from '../ui/table.js';
import { When } from '../ui/values.js';

const KINDS = [
  ['versions', 'Stable versions'],
  ['prereleases', 'Prereleases'],
  ['revisions', 'Revisions of files'],
] as const;
const CONDITIONS = [
  ['keepLast', 'The last so many', 'the last N'],
  ['keepDays', 'Days since publication', 'those published within N days'],
  ['keepDownloadedDays', 'Days since a download', 'those downloaded within N days'],
] as const;

/** The form has only the general rules, and leaves the rest as it is. */
function retentionIn(values: FormValues, current: Retention | null): Retention | null {
  const { versions, prereleases, revisions, ...rest } = current ?? {};
  const rules = KINDS.flatMap(([kind]) => {
    const given = CONDITIONS.map(([name]) => [name, values.count(`${kind}.${name}`)] as const).filter(
      ([, count]) => count !== undefined,
    );
    return given.length > 0 ? [[kind, Object.fromEntries(given)] as const] : [];
  });
  return rules.length + Object.keys(rest).length > 0 ? { ...rest, ...Object.fromEntries(rules) } : null;
}

export function RetentionCard({ name: repository, retention, version }: Repository): VNode {
  /** Nothing is saved before the user has seen what it would delete. */
  async function preview(values: FormValues): Promise<NextStep> {
    const rules = retentionIn(values, retention);
    const run = (): Promise<unknown> =>
      api.updateRepository({ repository, body: { retention: rules } }, { ifMatch: version });
    if (!rules) {
      const children = <p>With no rules, the repository keeps everything.</p>;
      return new NextStep({ label: 'Retention', verb: 'Remove the rules', children, run });
    }
    const body = { retention: rules };
    const first = await api.previewRetention({ repository, body });
    const { count = 0, freedBytes = '0' } = first;
    const children = (
      <>
        <p>
          These rules are not saved yet. They would delete {count.toLocaleString()} now, and free{' '}
          {formatBytes(freedBytes)}.
        </p>
        <Listing
          load={async ({ after }) => (after === undefined ? first : api.previewRetention({ repository, after, body }))}
          empty="Nothing is due."
          columns={{
            Artifact: ({ artifact }) => exactNameOf(artifact),
            Published: ({ artifact }) => <When at={artifact.createdAt} />,
            Reason: ({ reason }) => reason,
          }}
        />
      </>
    );
    return new NextStep({ label: 'Retention', verb: 'Save these rules', danger: true, children, run });
  }
  function kept(kind: (typeof KINDS)[number][0]): string {
    const parts = CONDITIONS.flatMap(([name, , words]) =>
      retention?.[kind]?.[name] ? words.replace('N', String(retention[kind][name])) : [],
    );
    if (parts.length > 0) return `Keeps ${parts.join(', and ')}`;
    return kind === 'prereleases' && retention?.versions ? 'As for stable versions' : 'Keeps all';
  }
  return (
    <Card
      title="Retention"
      actions={
        may('list', repository, 'everywhere') &&
        may('delete', repository, 'everywhere') && (
          <Ask label="Edit and preview" title="Retention" verb="Preview" run={preview}>
            <p>
              What meets any condition is kept, as is all that is referenced or on top of a stage. Empty every field to
              remove these rules.
            </p>
            {KINDS.map(([kind, legend]) => (
              <fieldset>
                <legend>{legend}</legend>
                {CONDITIONS.map(([name, label]) => (
                  <Field name={`${kind}.${name}`} label={label} value={retention?.[kind]?.[name]} />
                ))}
              </fieldset>
            ))}
          </Ask>
        )
      }
    >
      <Facts
        of={{
          ...Object.fromEntries(KINDS.map(([kind, label]) => [label, kept(kind)])),
          'With rules of their own': retention?.scopes?.map(({ path, packages }) => path ?? packages).join(', '),
          'Labels that protect': retention?.keepLabels?.join(', '),
        }}
      />
    </Card>
  );
}
