import type { VNode } from 'preact';
import type { Repository, Retention } from 'sluice-store';
import { formatBytes } from '../../../shared/sizes.js';
import { api, may } from '../session.js';
import { noteChange } from '../store.js';
import { Ask } from '../ui/dialog.js';
import { Field, Form, type FormValues } from '../ui/form.js';
import { Card, Facts } from '../ui/layout.js';
import { nameOf } from '../ui/names.js';
import { Table } from '../ui/table.js';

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
const PREVIEWED = 20;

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
  async function preview(values: FormValues): Promise<VNode | undefined> {
    const rules = retentionIn(values, retention);
    const save = (): Promise<unknown> =>
      api.updateRepository({ repository, body: { retention: rules } }, { ifMatch: version });
    if (!rules) return save().then(() => undefined);
    const {
      items,
      count = 0,
      freedBytes = '0',
    } = await api.previewRetention({ repository, limit: PREVIEWED, body: { retention: rules } });
    async function confirm({ form }: FormValues): Promise<void> {
      await save();
      noteChange();
      form.closest('dialog')?.close();
    }
    return (
      <Form look="danger" verb="Save these rules" onSubmit={confirm}>
        <p>
          These rules are not saved yet. They would delete {count.toLocaleString()} now, and free{' '}
          {formatBytes(freedBytes)}.
        </p>
        <Table
          items={items}
          empty="Nothing is due."
          columns={{ Artifact: ({ artifact }) => nameOf(artifact), Reason: ({ reason }) => reason }}
        />
      </Form>
    );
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
