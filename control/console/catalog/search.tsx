import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import type { SearchCounts } from 'sluice-store';
import { Status } from '../../../shared/api/catalog.js';
import { allParams, go, here, link, param } from '../place.js';
import { api, client, isVisitor } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { FormValues } from '../ui/form-values.js';
import { Field, Form } from '../ui/form.js';
import { Page } from '../ui/layout.js';
import { collect, useLoad } from '../ui/loading.js';
import { ArtifactList } from './artifact-list.js';

const KINDS = ['asset', 'package'] as const;

type Query = Partial<Record<'q' | 'stage' | 'sha256', string | undefined>> &
  Partial<Record<'repository' | 'label' | 'metadata', string[] | undefined>> & {
    kind: (typeof KINDS)[number] | undefined;
    status: Status | undefined;
  };

/** From the address or from the form. */
function queryOf(read: (name: string) => string[]): Query {
  const many = (name: string): string[] | undefined => (read(name).length > 0 ? read(name) : undefined);
  return {
    q: read('q')[0],
    repository: many('repository'),
    kind: KINDS.find((kind) => kind === read('kind')[0]),
    status: Status.options.find((status) => status === read('status')[0]),
    stage: read('stage')[0],
    label: many('label'),
    metadata: many('metadata'),
    sha256: read('sha256')[0],
  };
}

/** A field for each value and one more, since a value may hold any separator. */
function Repeated({ name, label, placeholder = '' }: { name: string; label: string; placeholder?: string }): VNode {
  return (
    <>
      {[...allParams(name), ''].map((value, index) => (
        <Field
          name={name}
          label={index === 0 ? label : `${label} ${index + 1}`}
          value={value}
          placeholder={placeholder}
        />
      ))}
    </>
  );
}

function Facets({ total, capped, repositories, kinds, statuses, labels }: SearchCounts): VNode {
  const narrowed = (filter: string, value: string): string =>
    here({ [filter]: filter === 'label' ? [...new Set([...allParams('label'), value])] : value });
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
  const [query, saved] = [queryOf(allParams), param('saved')];
  const form = useRef<HTMLFormElement>(null);
  const queryIn = (values: FormValues): Query => queryOf((name) => values.all(name));
  const typed = (): Query => (form.current ? queryIn(new FormValues(form.current)) : query);
  const [counts, setCounts] = useState<SearchCounts>();
  const { data: searches = [] } = useLoad(async () => (isVisitor() ? [] : collect(client.all.listSavedSearches())));
  const addressOf = (name: string, fields: Record<string, unknown>): string =>
    link('search', { ...queryOf((filter) => [fields[filter] ?? []].flat().map(String)), saved: name });
  return (
    <Page
      title="Search"
      actions={
        !isVisitor() && (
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
              run={(values) => api.saveSearch({ name: values.text('name'), body: { query: typed() } })}
            >
              <Field name="name" label="Name" value={saved} required hint="Such as approved-linux." />
            </Ask>
          </>
        )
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
      <Form formRef={form} look="inline" verb="Search" onSubmit={(values) => go(link('search', queryIn(values)))}>
        <Field name="q" label="Words" value={param('q')} placeholder="Name, path or description" />
        <Repeated name="repository" label="Repository" />
        <Field name="kind" label="Kind" value={param('kind')} options={['', ...KINDS]} placeholder="any" />
        <Field
          name="status"
          label="Status"
          value={param('status')}
          options={['', ...Status.options]}
          placeholder="any"
        />
        <Field name="stage" label="Stage" value={param('stage')} />
        <Repeated name="label" label="Label" />
        <Repeated name="metadata" label="Metadata" placeholder="key=value" />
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
