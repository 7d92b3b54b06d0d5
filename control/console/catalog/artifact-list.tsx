import type { ComponentChildren, VNode } from 'preact';
import type { Artifact, Folder, ListedArtifact } from 'sluice-store';
import { formatBytes } from '../../../shared/sizes.js';
import { here } from '../place.js';
import { api, mayDownload, mayOn } from '../session.js';
import { download } from '../transfers/downloads.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { ArtifactLink, nameOf } from '../ui/names.js';
import { useSelection } from '../ui/selection.js';
import { type Columns, Listing, type LoadPage } from '../ui/table.js';
import { State, Tags, When } from '../ui/values.js';
import { AddToCollection } from './add-to-collection.js';

type ListItem = ListedArtifact | Folder;

interface Props {
  load: LoadPage<ListItem>;
  empty: string;
  /** What all their names begin with, and need not show. */
  prefix?: string;
  showRepository?: boolean;
  /** Words to show beside a name. */
  marks?: (artifact: Artifact) => string[];
  /** Further things to do with the selection. */
  bulk?: (selected: Artifact[]) => ComponentChildren;
}

function unlessFolder(cell: (artifact: Artifact) => ComponentChildren): (item: ListItem) => ComponentChildren {
  return (item) => item.kind !== 'folder' && cell(item);
}

async function changeLabels(artifacts: Artifact[], values: FormValues): Promise<void> {
  for (const repository of new Set(artifacts.map((each) => each.repository))) {
    const artifactIds = artifacts.filter((each) => each.repository === repository).map(({ id }) => id);
    await api.changeLabels({
      repository,
      body: { artifactIds, add: values.lines('add'), remove: values.lines('remove') },
    });
  }
}

function artifactsOf(items: ListItem[]): Artifact[] {
  return items.filter((item) => item.kind !== 'folder');
}

export function ArtifactList({ load, empty, prefix = '', showRepository, marks, bulk }: Props): VNode {
  const selection = useSelection<Artifact>();
  function columns(items: ListItem[]): Columns<ListItem> {
    const shown = artifactsOf(items);
    return {
      Select: unlessFolder((artifact) => selection.checkbox(artifact, shown, nameOf(artifact))),
      Name: (item) =>
        item.kind === 'folder' ? (
          <a class="folder" href={here({ prefix: item.path })}>
            {item.path.slice(prefix.length)}
          </a>
        ) : (
          <>
            <ArtifactLink to={item} text={nameOf(item).slice(prefix.length)} /> <State of={item.status} />{' '}
            {item.kind === 'package' && item.corrupt && <State of="corrupt" />}
            {item.kind === 'asset' && item.earlier && <State of="earlier revision" />}
            {marks && <Tags of={marks(item)} />}
          </>
        ),
      ...(showRepository && { Repository: unlessFolder(({ repository }) => repository) }),
      Labels: unlessFolder(({ labels }) => <Tags of={labels} />),
      Size: unlessFolder(({ size }) => formatBytes(size)),
      Published: unlessFolder(({ createdAt }) => <When at={createdAt} />),
    };
  }
  function actions(items: ListItem[]): VNode | undefined {
    const shown = artifactsOf(items);
    const selected = selection.among(shown);
    if (selected.length === 0) return undefined;
    return (
      <div class="selection buttons">
        <strong>{selected.length} selected</strong>
        {selected.every((artifact) => mayOn('annotate', artifact)) && (
          <Ask label="Change labels" run={(values) => changeLabels(selected, values)}>
            <Field name="add" label="Add" rows={2} hint="One label to a line." />
            <Field name="remove" label="Remove" rows={2} />
          </Ask>
        )}
        <AddToCollection artifacts={selected} />
        {selected.every(mayDownload) && <button onClick={() => selected.forEach(download)}>Download</button>}
        {bulk?.(selected)}
        {selected.length < shown.length && (
          <button class="link" onClick={() => selection.set(shown)}>
            Select all {shown.length} shown
          </button>
        )}
        <button class="link" onClick={() => selection.set([])}>
          Clear
        </button>
      </div>
    );
  }
  return <Listing load={load} empty={empty} columns={columns} footer={actions} />;
}
