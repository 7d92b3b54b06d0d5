import type { VNode } from 'preact';
import type { Webhook } from 'sluice-store';
import { api } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Check, Field } from '../ui/form.js';
import { Page } from '../ui/layout.js';
import { Listing } from '../ui/table.js';
import { Secret, State, Tags, When } from '../ui/values.js';
import { PausedCard } from './paused.js';

function Fields({ of }: { of?: Webhook }): VNode {
  return (
    <>
      <Field name="url" label="URL" value={of?.url} required />
      <Field
        name="types"
        label="Events"
        value={of?.types.join(', ')}
        placeholder="All"
        hint="Such as artifact.published or artifact.*"
      />
      <Field name="repositories" label="Repositories" value={of?.repositories.join(', ')} placeholder="All" />
      <Check name="enabled" label="Enabled" value={of?.enabled ?? true} />
    </>
  );
}

function settingsIn(values: FormValues): Pick<Webhook, 'url' | 'types' | 'repositories' | 'enabled'> {
  return {
    url: values.text('url'),
    types: values.list('types'),
    repositories: values.list('repositories'),
    enabled: values.flag('enabled'),
  };
}

function stateOf({ enabled, paused, failure, lastDelivery }: Webhook): string {
  if (!enabled) return 'disabled';
  if (paused) return 'paused';
  if (failure) return 'failing';
  return lastDelivery ? 'delivering' : 'idle';
}

function shown({ secret }: { secret: string }): VNode {
  return <Secret what="signing secret" text={secret} />;
}

function Controls({ webhook }: { webhook: Webhook }): VNode {
  const { id, url, failure, version: ifMatch } = webhook;
  async function test(): Promise<VNode> {
    const { delivered, message } = await api.testWebhook({ id });
    return <p class={delivered ? undefined : 'failure'}>{message}</p>;
  }
  return (
    <>
      <Ask label="Test" verb="Send" title="Send a test event" run={test}>
        <p>The receiver gets a signed event of the type webhook.test.</p>
      </Ask>
      {failure && <Ask label="Retry" title="Send the failing event again now" run={() => api.retryWebhook({ id })} />}
      {failure && (
        <Ask
          danger
          label="Skip"
          title={`Never send the event ${failure.eventId}`}
          run={() => api.skipWebhookEvent({ id, eventId: failure.eventId })}
        />
      )}
      <Ask label="Edit" verb="Save" run={(values) => api.updateWebhook({ id, body: settingsIn(values) }, { ifMatch })}>
        <Fields of={webhook} />
      </Ask>
      <Ask
        label="Rotate"
        title="Rotate the signing secret"
        run={() => api.rotateWebhookSecret({ id }, { ifMatch }).then(shown)}
      >
        <p>For one day, events are signed with both secrets.</p>
      </Ask>
      <Ask
        danger
        label="Delete"
        title={`Delete the webhook to ${url}`}
        run={() => api.deleteWebhook({ id }, { ifMatch })}
      />
    </>
  );
}

export function Webhooks(): VNode {
  return (
    <Page
      title="Webhooks"
      actions={
        <Ask
          primary
          label="New webhook"
          verb="Create"
          run={(values) => api.createWebhook({ body: settingsIn(values) }).then(shown)}
        >
          <Fields />
        </Ask>
      }
    >
      <PausedCard only="webhooks" />
      <Listing
        everyMs={5000}
        load={(page) => api.listWebhooks(page)}
        empty="A webhook tells another system of each change, in order. There is none yet."
        columns={{
          State: (webhook) => <State of={stateOf(webhook)} />,
          URL: ({ url, failure }) => (
            <>
              {url}
              {failure && (
                <small>
                  Attempt {failure.attempts}: {failure.message}
                </small>
              )}
            </>
          ),
          Events: ({ types }) => (types.length > 0 ? <Tags of={types} /> : 'All'),
          Repositories: ({ repositories }) => (repositories.length > 0 ? <Tags of={repositories} /> : 'All'),
          'Last delivery': ({ lastDelivery }) => <When at={lastDelivery?.time} never="None" />,
          Actions: (webhook) => <Controls webhook={webhook} />,
        }}
      />
    </Page>
  );
}
