import type { VNode } from 'preact';
import type { Artifact } from 'sluice-store';
import { codeOf } from '../../../shared/errors.js';
import { api, client, isVisitor, user } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Field } from '../ui/form.js';
import { collect, useLoad } from '../ui/loading.js';

async function add(name: string, artifacts: Artifact[]): Promise<void> {
  try {
    for (const { id } of artifacts) await api.addToCollection({ name, id });
  } catch (error) {
    if (codeOf(error) !== 'not_found') throw error;
    await api.createCollection({ body: { name, artifactIds: artifacts.map(({ id }) => id) } });
  }
}

function Choice(): VNode {
  const { data: all = [] } = useLoad(() => collect(client.all.listCollections()));
  const names = all.filter(({ owner }) => user().admin || owner === user().name).map(({ name }) => name);
  const known =
    names.length > 0 ? `You can add to ${names.slice(0, 10).join(', ')}${names.length > 10 ? ' and more' : ''}. ` : '';
  return (
    <Field
      name="name"
      label="Collection"
      required
      suggestions={names}
      hint={`${known}A new name starts a new collection.`}
    />
  );
}

export function AddToCollection({ artifacts }: { artifacts: Artifact[] }): VNode | undefined {
  if (isVisitor()) return undefined;
  return (
    <Ask label="Add to collection" verb="Add" run={(values) => add(values.text('name'), artifacts)}>
      <Choice />
    </Ask>
  );
}
