import type { VNode } from 'preact';
import { go, link, param } from '../place.js';
import { api, user } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Field } from '../ui/form.js';
import { Page } from '../ui/layout.js';
import { useLoad } from '../ui/loading.js';
import { Listing } from '../ui/table.js';
import { ArtifactList } from './artifact-list.js';

export function Collections(): VNode {
  return (
    <Page
      title="Collections"
      actions={
        <Ask
          primary
          label="New collection"
          verb="Create"
          run={(values) =>
            api.createCollection({ body: { name: values.text('name'), description: values.text('description') } })
          }
        >
          <Field name="name" label="Name" required />
          <Field name="description" label="Description" />
        </Ask>
      }
    >
      <Listing
        load={(page) => api.listCollections(page)}
        empty="A collection gathers artifacts from any repositories, such as all parts of one release. There is none yet."
        columns={{
          Name: ({ name }) => <a href={link('collection', { name })}>{name}</a>,
          Description: ({ description }) => description,
          Artifacts: ({ count }) => count,
          Owner: ({ owner }) => owner,
        }}
      />
    </Page>
  );
}

export function CollectionPage(): VNode {
  const name = param('name') ?? '';
  const { data } = useLoad(() => api.getCollection({ name }));
  const own = user().admin || data?.owner === user().name ? data : undefined;
  return (
    <Page
      title={name}
      trail={[['Collections', link('collections')]]}
      actions={
        own && (
          <>
            <Ask
              label="Edit"
              verb="Save"
              run={(values) =>
                api.updateCollection(
                  { name, body: { description: values.text('description') } },
                  { ifMatch: own.version },
                )
              }
            >
              <Field name="description" label="Description" value={own.description} />
            </Ask>
            <Ask
              danger
              label="Delete"
              title={`Delete ${name}`}
              run={() => api.deleteCollection({ name }, { ifMatch: own.version }).then(() => go(link('collections')))}
            >
              <p>Its artifacts stay.</p>
            </Ask>
          </>
        )
      }
    >
      <p>{data?.description}</p>
      <ArtifactList
        showRepository
        load={(page) => api.listCollectionArtifacts({ name, ...page })}
        empty="It is empty. Select artifacts in a repository or a search, and add them."
        bulk={(selected) =>
          own && (
            <Ask
              label="Take out"
              run={() => Promise.all(selected.map(({ id }) => api.removeFromCollection({ name, id })))}
            />
          )
        }
      />
    </Page>
  );
}
