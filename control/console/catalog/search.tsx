import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { SearchCounts } from 'sluice-store';
import { Status } from '../../../shared/api/catalog.js';
import { go, here, link, param } from '../place.js';
import { api, client } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Field, Form, splitList } from '../ui/form.js';
import { Page } from '../ui/layout.js';
import { collect, useLoad } from '../ui/loading.js';
import { ArtifactList } from './artifact-list.js';

const KINDS = ['asset', 'package'] as const;
const FILTERS = ['q', 'repository', 'kind', 'status', 'stage', 'label', 'metadata', 'sha256'];

function queryOfAddress(): Parameters<typeof api.saveSearch>[0]['body']['query'] {
  const many = (name: string): string[] | undefined => (param(name) ? splitList(param(name)) : undefined);
  return {
    q: param('q'),
    stage: param('stage'),
    sha256: param('sha256'),
    repository: many('repository'),
    label: many('label'),
    metadata: many('metadata'),
    kind: KINDS.find((kind) => kind === param('kind')),
    status: Status.options.find((status) => status === param('status')),
  };
}

function Facets({ total, capped, repositories, kinds, statuses, labels }: SearchCounts): VNode {
  const narrowed = (filter: string, value: string): string =>
    here({ [filter]: filter === 'label' ? [...new Set([...splitList(param('label')), value])].join(', ') : value });
  return (
    <p class="tags facets">
      <strong role="status">
        {capped && 'Over '}
        {total.toLocaleString()} found
      </strong>
      {Object.entries({ repository: repositories, kind: kinds, status: statuses, label: labels }).map(
        ([filter, tally]) =>
          tally
            .filter(({ count }) => count < total)
            .slice(0, 8)
            .map(({ value, count }) => (
              <a class="badge" href={narrowed(filter, value)} title={`Only this ${filter}`}>
                {value} · {count}
              </a>
            )),
      )}
    </p>
  );
}

export function Search(): VNode {
  const [query, saved] = [queryOfAddress(), param('saved')];
  const [counts, setCounts] = useState<SearchCounts>();
  const { data: searches = [] } = useLoad(() => collect(client.all.listSavedSearches()));
  const addressOf = (name: string, fields: Record<string, unknown>): string =>
    link('search', {
      ...Object.fromEntries(FILTERS.map((filter) => [filter, [fields[filter]].flat().join(', ')])),
      saved: name,
    });
  return (
    <Page
      title="Search"
      actions={
        <>
          {saved && (
            <Ask
              danger
              label="Forget this search"
              title={`Forget ${saved}`}
              verb="Forget"
              run={() => api.deleteSavedSearch({ name: saved }).then(() => go(here({ saved: undefined })))}
            />
          )}
          <Ask
            label="Save this search"
            verb="Save"
            run={(values) => api.saveSearch({ name: values.text('name'), body: { query } })}
          >
            <Field name="name" label="Name" value={saved} required hint="Such as approved-linux." />
          </Ask>
        </>
      }
    >
      {searches.length > 0 && (
        <p class="tags">
          <span class="faint">Saved:</span>
          {searches.map(({ name, query }) => (
            <a class="badge" href={addressOf(name, query)}>
              {name}
            </a>
          ))}
        </p>
      )}
      <Form
        look="inline"
        verb="Search"
        onSubmit={(values) =>
          go(link('search', Object.fromEntries(FILTERS.map((filter) => [filter, values.text(filter)]))))
        }
      >
        <Field name="q" label="Words" value={param('q')} placeholder="Name, path or description" />
        <Field name="repository" label="Repository" value={param('repository')} />
        <Field name="kind" label="Kind" value={param('kind')} options={['', ...KINDS]} placeholder="any" />
        <Field
          name="status"
          label="Status"
          value={param('status')}
          options={['', ...Status.options]}
          placeholder="any"
        />
        <Field name="stage" label="Stage" value={param('stage')} />
        <Field name="label" label="Labels" value={param('label')} />
        <Field name="metadata" label="Metadata" value={param('metadata')} placeholder="key=value" />
        <Field name="sha256" label="SHA-256" value={param('sha256')} />
      </Form>
      {counts && <Facets {...counts} />}
      <ArtifactList
        showRepository
        empty="Nothing matches. Try fewer words or filters."
        load={async (page) => {
          const found = await api.search({ ...query, ...page });
          if (found.counts) setCounts(found.counts);
          return found;
        }}
      />
    </Page>
  );
}
