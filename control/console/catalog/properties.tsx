import type { VNode } from 'preact';
import { type Artifact, type Properties, SluiceHttpError } from 'sluice-store';
import { api, mayOn } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card, Facts } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { Tags } from '../ui/values.js';

function Edit({ artifact: { repository, id }, seen }: { artifact: Artifact; seen: Properties }): VNode {
  // After a conflict has been shown, the same form may replace that version, and no later one.
  const warnedOf = new WeakMap<HTMLFormElement, number>();
  async function save(values: FormValues): Promise<void> {
    const body = { labels: values.lines('labels'), metadata: values.json('metadata') };
    try {
      await api.updateProperties({ repository, id, body }, { ifMatch: warnedOf.get(values.form) ?? seen.version });
    } catch (error) {
      if (!(error instanceof SluiceHttpError) || error.status !== 412) throw error;
      const [theirs] = (await api.listPropertyHistory({ repository, id, limit: 1 })).items;
      if (!theirs) throw error;
      warnedOf.set(values.form, theirs.version);
      throw new Error(
        [
          `${theirs.actor} changed these properties while you were editing, so yours are not saved. They are now:`,
          `Labels: ${theirs.labels.join(', ') || 'none'}`,
          `Metadata: ${JSON.stringify(theirs.metadata)}`,
          'Work in what should stay, and save again to replace them.',
        ].join('\n'),
        { cause: error },
      );
    }
  }
  return (
    <Ask label="Edit" title="Edit the properties" verb="Save" run={save}>
      <Field name="labels" label="Labels" rows={3} value={seen.labels.join('\n')} hint="One to a line." />
      <Field
        name="metadata"
        label="Metadata"
        rows={8}
        value={JSON.stringify(seen.metadata, null, 2)}
        hint="A JSON object."
      />
    </Ask>
  );
}

export function PropertiesCard({ artifact }: { artifact: Artifact }): VNode {
  const state = useLoad(() => api.getProperties({ repository: artifact.repository, id: artifact.id }));
  return (
    <Card
      title="Properties"
      actions={state.data && mayOn('annotate', artifact) && <Edit artifact={artifact} seen={state.data} />}
    >
      <Loaded of={state}>
        {({ labels, metadata }) => {
          const fields = Object.entries(metadata).map(
            ([key, value]) => [key, typeof value === 'string' ? value : JSON.stringify(value)] as const,
          );
          if (labels.length + fields.length === 0) return <p class="empty">It has no labels and no metadata.</p>;
          return (
            <>
              <Tags of={labels} />
              <Facts of={Object.fromEntries(fields)} />
            </>
          );
        }}
      </Loaded>
    </Card>
  );
}
