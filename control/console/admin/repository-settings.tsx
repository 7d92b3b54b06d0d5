import type { VNode } from 'preact';
import type { Repository } from 'sluice-store';
import { go, link } from '../place.js';
import { api, user } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Check, Field } from '../ui/form.js';
import { Card, Facts } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { Json, Tags } from '../ui/values.js';
import { RepositoryGrants, WiderGrants } from './grants.js';
import { RetentionCard } from './retention.js';
import { SettingsCard } from './settings.js';

const POLICIES = [
  ['readOnly', 'Read-only'],
  ['allowVersionReplace', 'A version may be replaced'],
] as const;

function SchemaCard({ repository }: { repository: string }): VNode {
  return (
    <Loaded of={useLoad(() => api.getSchema({ repository }))}>
      {({ schema, indexed, version: ifMatch }) => (
        <Card
          title="Metadata schema"
          actions={
            <>
              {schema && (
                <Ask
                  danger
                  label="Remove"
                  title="Remove the schema"
                  run={() => api.deleteSchema({ repository }, { ifMatch })}
                />
              )}
              <Ask
                label="Edit"
                title="Metadata schema"
                verb="Save"
                run={(values) =>
                  api.setSchema(
                    { repository, body: { schema: values.json('schema'), indexed: values.list('indexed') } },
                    { ifMatch },
                  )
                }
              >
                <Field
                  name="schema"
                  label="JSON Schema"
                  rows={12}
                  value={JSON.stringify(schema ?? { type: 'object', properties: {} }, null, 2)}
                  hint="New and edited metadata must meet it."
                />
                <Field
                  name="indexed"
                  label="Searched fields"
                  value={indexed.join(', ')}
                  hint="Separate them with commas."
                />
              </Ask>
            </>
          }
        >
          {schema ? (
            <>
              <Json of={schema} />
              <Facts of={{ 'Searched fields': indexed.length > 0 && <Tags of={indexed} /> }} />
            </>
          ) : (
            <p class="empty">Any metadata is accepted.</p>
          )}
        </Card>
      )}
    </Loaded>
  );
}

export function RepositorySettings(shown: Repository): VNode {
  const { name: repository, version: ifMatch } = shown;
  const save = (body: Record<string, unknown>): Promise<unknown> =>
    api.updateRepository({ repository, body }, { ifMatch });
  return (
    <>
      <div class="columns">
        <div>
          <Card
            title="Policy"
            actions={
              <Ask
                label="Edit"
                title="Policy"
                verb="Save"
                run={(values) => save(Object.fromEntries(POLICIES.map(([name]) => [name, values.flag(name)])))}
              >
                {POLICIES.map(([name, label]) => (
                  <Check name={name} label={label} value={shown[name]} />
                ))}
              </Ask>
            }
          >
            <Facts of={Object.fromEntries(POLICIES.map(([name, label]) => [label, shown[name] ? 'Yes' : 'No']))} />
          </Card>
          <RetentionCard {...shown} />
        </div>
        <div>
          <SettingsCard
            title="Space"
            labels={{ quotaBytes: 'Quota' }}
            current={shown}
            save={user().admin ? save : undefined}
          />
          <SchemaCard repository={repository} />
        </div>
      </div>
      <RepositoryGrants repository={repository} />
      <WiderGrants repository={repository} />
      {shown.usedBytes !== '0' ? (
        <p class="faint">Only an empty repository can be deleted.</p>
      ) : (
        <Ask
          danger
          label="Delete the repository"
          title={`Delete ${repository}`}
          verb="Delete"
          run={() => api.deleteRepository({ repository }, { ifMatch }).then(() => go(link('repositories')))}
        >
          <p>Its grants and settings go with it.</p>
        </Ask>
      )}
    </>
  );
}
