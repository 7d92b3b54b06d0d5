import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Repository } from 'sluice-store';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { RepositorySettings } from '../admin/repository-settings.js';
import { go, here, link, param } from '../place.js';
import { Board } from '../releases/board.js';
import { api, may } from '../session.js';
import { DropZone } from '../transfers/drop-zone.js';
import { Ask, type Running } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { runJob } from '../ui/jobs.js';
import { Crumbs, Page, Tabs } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { folderTrail } from '../ui/names.js';
import { Listing } from '../ui/table.js';
import { State, Used } from '../ui/values.js';
import { ArtifactList } from './artifact-list.js';
import { Deleted } from './deleted.js';

function asFolder(text: string): string {
  return `${text.replace(/^\/+|\/+$/g, '')}/`;
}

function Files({ name: repository }: Repository): VNode {
  const prefix = param('prefix') ?? '';
  const folder = { kind: 'asset', key: prefix.slice(0, -1) } as const;
  const [mayUpload, mayDelete] = [
    may('upload', repository, folder),
    prefix !== '' && may('delete', repository, folder),
  ];
  async function move(values: FormValues, running: Running): Promise<void> {
    const to = asFolder(values.text('to'));
    await runJob(api.moveAssetsAsync({ repository, body: { from: prefix, to } }), running);
    go(here({ prefix: to }));
  }
  return (
    <>
      <div class="heading">
        <Crumbs label="Folders" trail={folderTrail(repository, prefix)} />
        <div class="buttons">
          {may('upload', repository) && (
            <Ask
              label="New folder"
              verb="Open"
              run={(values) => Promise.resolve(here({ prefix: prefix + asFolder(values.text('name')) })).then(go)}
            >
              <Field name="name" label="Name" required hint="A folder exists once it holds a file." />
            </Ask>
          )}
          {mayDelete && mayUpload && (
            <Ask label="Move folder" run={move}>
              <Field name="to" label="New path" value={prefix} required />
            </Ask>
          )}
          {mayDelete && (
            <Ask
              danger
              label="Delete folder"
              run={(_, running) => runJob(api.deleteAssetsAsync({ repository, body: { path: prefix } }), running)}
            >
              <p>
                This deletes everything in <strong>{prefix}</strong>. It can be brought back until the grace period
                ends.
              </p>
            </Ask>
          )}
        </div>
      </div>
      {mayUpload && <DropZone repository={repository} prefix={prefix} />}
      {may('list', repository) ? (
        <ArtifactList
          prefix={prefix}
          empty="There are no files here."
          load={(page) => api.listAssets({ repository, prefix, delimiter: '/', ...page })}
        />
      ) : (
        <p class="empty">Your grants do not let you list this repository. Ask an admin for the right list.</p>
      )}
    </>
  );
}

function Packages({ name: repository }: Repository): VNode {
  return (
    <>
      {may('upload', repository) && <DropZone repository={repository} />}
      <Listing
        load={(page) => api.listPackages({ repository, ...page })}
        empty="There are no packages here."
        columns={{
          Name: ({ group, name }) => (
            <a href={link('package', { repository, group, name })}>{formatIdentity({ group, name })}</a>
          ),
          'Latest version': ({ latest }) => latest ?? <span class="faint">None that is stable and served</span>,
        }}
      />
    </>
  );
}

/** A repository that holds only packages opens on them. */
async function firstTab(repository: string): Promise<'files' | 'packages'> {
  if (param('tab') !== undefined || param('prefix') !== undefined || !may('list', repository)) return 'files';
  const [files, packages] = await Promise.all([
    api.listAssets({ repository, limit: 1 }),
    api.listPackages({ repository, limit: 1 }),
  ]);
  return files.items.length === 0 && packages.items.length > 0 ? 'packages' : 'files';
}

export function RepositoryPage(): VNode {
  const repository = param('repository') ?? '';
  // It is chosen once, so that the tab does not change under the user.
  const [choosing] = useState(() => firstTab(repository).catch(() => 'files'));
  const state = useLoad(async () => ({ ...(await api.getRepository({ repository })), firstTab: await choosing }));
  const tabs = new Map<string, (shown: Repository) => VNode>([['files', Files]]);
  if (may('list', repository)) tabs.set('packages', Packages);
  if (may('list', repository) || may('promote', repository)) tabs.set('releases', Board);
  if (may('delete', repository)) tabs.set('deleted', Deleted);
  if (may('manage', repository, 'everywhere')) tabs.set('settings', RepositorySettings);
  const tab = param('tab') ?? state.data?.firstTab ?? '';
  const Tab = tabs.get(tab) ?? Files;
  return (
    <Page
      title={repository}
      trail={[['Repositories', link('repositories')]]}
      actions={
        state.data && (
          <>
            {state.data.readOnly && <State of="read-only" />}
            <Used of={state.data} />
          </>
        )
      }
    >
      <Tabs name="tab" options={[...tabs.keys()]} current={tab} />
      <Loaded of={state}>{(shown) => <Tab {...shown} />}</Loaded>
    </Page>
  );
}
