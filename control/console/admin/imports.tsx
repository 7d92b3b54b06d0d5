import type { VNode } from 'preact';
import type { Import } from 'sluice-store';
import { MAX_IMPORT_ITEMS } from '../../../shared/limits.js';
import { go, link, param } from '../place.js';
import { api } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Check, Field } from '../ui/form.js';
import { Page } from '../ui/layout.js';
import { useLoad } from '../ui/loading.js';
import { linkTo } from '../ui/names.js';
import { Listing } from '../ui/table.js';
import { State, When } from '../ui/values.js';

const EVERY_MS = 2000;

async function start(values: FormValues): Promise<void> {
  const items = values.lines('urls').map((url) => {
    if (!URL.canParse(url)) throw new Error(`${url} is not a URL.`);
    const path = decodeURIComponent(new URL(url).pathname.slice(1));
    return { url, path: /\.upack$/i.test(path) ? undefined : path, overwrite: values.flag('overwrite') };
  });
  go(link('import', { id: (await api.createImport({ repository: values.text('repository'), body: { items } })).id }));
}

function stateOf({ state, error, finishedAt, counts }: Import): string {
  return error || (finishedAt !== null && counts.failed > 0) ? 'failed' : state;
}

function tally({ counts }: Import): string {
  return Object.entries(counts)
    .flatMap(([outcome, count]) => (count > 0 ? `${count} ${outcome.replace('heldBack', 'held back')}` : []))
    .join(', ');
}

export function Imports(): VNode {
  return (
    <Page
      title="Imports"
      actions={
        <Ask primary label="Import URLs" verb="Start" run={start}>
          <Field name="repository" label="Repository" required />
          <Field
            name="urls"
            label="URLs"
            rows={8}
            required
            hint={`One to a line, and at most ${MAX_IMPORT_ITEMS}. A .upack becomes a package, and any other file keeps its URL's path.`}
          />
          <Check name="overwrite" label="Also replace files that no import brought" />
        </Ask>
      }
    >
      <Listing
        everyMs={EVERY_MS}
        load={(page) => api.listImports(page)}
        empty="The server has imported no URLs lately. For folders and long lists, use sluice import."
        columns={{
          State: (each) => <State of={stateOf(each)} />,
          Created: ({ id, createdAt }) => (
            <a href={link('import', { id })}>
              <When at={createdAt} />
            </a>
          ),
          Repository: ({ repository }) => repository,
          By: ({ createdBy }) => createdBy,
          Files: (each) => (
            <>
              {tally(each)}
              <small>{each.error?.message}</small>
            </>
          ),
          Actions: ({ id, finishedAt }) =>
            finishedAt === null && (
              <Ask danger label="Stop" title="Stop this import" run={() => api.cancelImport({ id })} />
            ),
        }}
      />
    </Page>
  );
}

export function ImportPage(): VNode {
  const id = param('id') ?? '';
  const { data } = useLoad(() => api.getImport({ id }), { everyMs: EVERY_MS });
  return (
    <Page title={data ? `Import into ${data.repository}` : 'Import'} trail={[['Imports', link('imports')]]}>
      {data && (
        <p>
          <State of={stateOf(data)} /> {tally(data)}
        </p>
      )}
      <Listing
        everyMs={EVERY_MS}
        load={(page) => api.listImportItems({ id, ...page })}
        empty="It has no files."
        columns={{
          Outcome: ({ outcome }) => <State of={outcome} />,
          URL: ({ url, artifactId }) =>
            data && artifactId ? <a href={linkTo({ repository: data.repository, id: artifactId })}>{url}</a> : url,
          Reason: ({ message }) => message,
        }}
      />
    </Page>
  );
}
