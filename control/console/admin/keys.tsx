import type { VNode } from 'preact';
import type { ApiKey } from 'sluice-store';
import { api, mayChangeKeys } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card } from '../ui/layout.js';
import { Listing } from '../ui/table.js';
import { Secret, State, When } from '../ui/values.js';

const DAY_MS = 86_400_000;

function stateOf({ expiresAt, successorId }: ApiKey): string | undefined {
  if (expiresAt !== null && Date.parse(expiresAt) <= Date.now()) return 'expired';
  return successorId && 'replaced';
}

export function Keys({ name }: { name: string }): VNode {
  const mayChange = mayChangeKeys();
  async function create(values: FormValues): Promise<VNode> {
    const days = values.count('days');
    const expiresAt = days === undefined ? null : new Date(Date.now() + days * DAY_MS).toISOString();
    const { secret } = await api.createKey({ name, body: { name: values.optional('name'), expiresAt } });
    return <Secret what="key" text={secret} />;
  }
  return (
    <Card
      title="API keys"
      actions={
        mayChange && (
          <Ask label="New key" verb="Create" run={create}>
            <Field name="name" label="Name" hint="Where it is used." />
            <Field name="days" label="Days until it expires" placeholder="Never" />
          </Ask>
        )
      }
    >
      <Listing
        load={(page) => api.listKeys({ name, ...page })}
        empty="It has no keys."
        columns={{
          Name: (key) => (
            <>
              {key.name ?? <code>{key.id.slice(0, 8)}</code>} <State of={stateOf(key)} />
            </>
          ),
          Created: ({ createdAt }) => <When at={createdAt} />,
          'Last used': ({ lastUsedAt }) => <When at={lastUsedAt} never="Never" />,
          Expires: ({ expiresAt }) => <When at={expiresAt} never="Never" />,
          Actions: (key) =>
            mayChange && (
              <>
                {!stateOf(key) && (
                  <Ask
                    label="Rotate"
                    run={async () => <Secret what="key" text={(await api.rotateKey({ id: key.id })).secret} />}
                  >
                    <p>This makes a new key. The old one works for one more day.</p>
                  </Ask>
                )}
                <Ask
                  danger
                  label="Revoke"
                  title={`Revoke ${key.name ?? 'this key'}`}
                  run={() => api.deleteKey({ id: key.id })}
                >
                  <p>It stops working at once.</p>
                </Ask>
              </>
            ),
        }}
      />
    </Card>
  );
}
