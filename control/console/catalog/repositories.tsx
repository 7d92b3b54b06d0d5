import type { VNode } from 'preact';
import { go, link } from '../place.js';
import { api, loadRepositories, user } from '../session.js';
import { Welcome } from '../transfers/welcome.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Page } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { Table } from '../ui/table.js';
import { State, Used, When } from '../ui/values.js';

async function create(values: FormValues): Promise<void> {
  const { name } = await api.createRepository({
    body: { name: values.text('name'), quotaBytes: values.size('quota') },
  });
  go(link('repository', { repository: name }));
}

export function Repositories(): VNode {
  const repositories = useLoad(loadRepositories);
  return (
    <Page
      title="Repositories"
      actions={
        user().admin && (
          <Ask primary label="New repository" verb="Create" run={create}>
            <Field name="name" label="Name" required hint="Such as releases or nightly." />
            <Field name="quota" label="Quota" placeholder="None" hint="Such as 500 GiB." />
          </Ask>
        )
      }
    >
      <Welcome />
      <Loaded of={repositories}>
        {(items) => (
          <Table
            items={items}
            empty={
              user().admin
                ? 'Welcome. Create a repository, and then upload your first file to it.'
                : 'You have no rights in any repository. Ask an admin for a grant.'
            }
            columns={{
              Name: ({ name, readOnly }) => (
                <>
                  <a href={link('repository', { repository: name })}>{name}</a> {readOnly && <State of="read-only" />}
                </>
              ),
              Used: (repository) => <Used of={repository} />,
              Retention: ({ retention }) => (retention ? 'On' : <span class="faint">Keeps everything</span>),
              Created: ({ createdAt }) => <When at={createdAt} />,
            }}
          />
        )}
      </Loaded>
    </Page>
  );
}
