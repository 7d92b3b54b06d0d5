import type { VNode } from 'preact';
import type { Artifact } from 'sluice-store';
import { codeOf } from '../../../shared/errors.js';
import { api } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Field } from '../ui/form.js';

async function add(name: string, artifacts: Artifact[]): Promise<void> {
  try {
    for (const { id } of artifacts) await api.addToCollection({ name, id });
  } catch (error) {
    if (codeOf(error) !== 'not_found') throw error;
    await api.createCollection({ body: { name, artifactIds: artifacts.map(({ id }) => id) } });
  }
}

export function AddToCollection({ artifacts }: { artifacts: Artifact[] }): VNode {
  return (
    <Ask label="Add to collection" verb="Add" run={(values) => add(values.text('name'), artifacts)}>
      <Field name="name" label="Collection" required hint="A new name starts a new collection." />
    </Ask>
  );
}
