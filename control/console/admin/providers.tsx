import type { VNode } from 'preact';
import type { Provider } from 'sluice-store';
import { ClaimPatterns } from '../../../shared/api/sign-in.js';
import { ProviderSettings, SSO_RETURN_PATH } from '../../../shared/api/sso.js';
import { api, client } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card } from '../ui/layout.js';
import { Listing } from '../ui/table.js';
import { Tags } from '../ui/values.js';

function Fields({ of }: { of?: Provider }): VNode {
  const json = (value: object = {}): string => JSON.stringify(value, null, 2);
  return (
    <>
      <Field name="issuer" label="Issuer" value={of?.issuer} required hint="The provider's address." />
      <Field
        name="clientId"
        label="Client id"
        value={of?.clientId}
        required
        hint={`Register ${of?.redirectUri ?? client.baseUrl + SSO_RETURN_PATH} there as the address to return to.`}
      />
      <Field
        name="clientSecret"
        label="Client secret"
        secret="off"
        hint={of?.hasClientSecret ? 'Leave it empty to keep the one for this issuer and client.' : undefined}
      />
      <Field
        name="claims"
        label="Required claims"
        rows={3}
        value={json(of?.claims)}
        hint='What a person must have to sign in at all, such as {"hd": "example.com"}.'
      />
      <Field
        name="groups"
        label="Groups"
        rows={3}
        value={json(of?.groups)}
        hint={`Each of the provider's groups with one of Sluice's, such as {"developers": "team"}.`}
      />
      <Field name="groupsClaim" label="Claim with the groups" value={of?.groupsClaim} placeholder="groups" />
      <Field name="nameClaim" label="Claim with the name" value={of?.nameClaim} placeholder="preferred_username" />
      <Field name="scopes" label="Scopes" value={(of?.scopes ?? ['profile', 'email']).join(', ')} />
    </>
  );
}

/** A version of 0 stands for a provider that does not exist yet. */
function save(name: string, values: FormValues, { ttlSeconds, version = 0 }: Partial<Provider> = {}): Promise<unknown> {
  const body = {
    issuer: values.text('issuer'),
    clientId: values.text('clientId'),
    clientSecret: values.optional('clientSecret'),
    claims: values.parsed('claims', ClaimPatterns),
    groups: values.parsed('groups', ProviderSettings.shape.groups),
    groupsClaim: values.optional('groupsClaim'),
    nameClaim: values.optional('nameClaim'),
    scopes: values.list('scopes'),
    ttlSeconds,
  };
  return api.setProvider({ name, body }, { ifMatch: version });
}

export function ProvidersCard(): VNode {
  return (
    <Card
      title="Single sign-on"
      actions={
        <Ask label="Add provider" run={(values) => save(values.text('name'), values)}>
          <Field name="name" label="Name" required hint="It is shown on the sign-in page." />
          <Fields />
        </Ask>
      }
    >
      <Listing
        load={(page) => api.listProviders(page)}
        empty="An OpenID provider lets people sign in with the accounts that they have. There is none yet."
        columns={{
          Name: ({ name }) => name,
          URL: ({ issuer }) => issuer,
          Groups: ({ groups }) => <Tags of={Object.entries(groups).map((pair) => pair.join(' → '))} />,
          Actions: (provider) => {
            const { name, version: ifMatch } = provider;
            return (
              <span key={name}>
                <Ask label="Edit" title={name} verb="Save" run={(values) => save(name, values, provider)}>
                  <Fields of={provider} />
                  <p>A change ends its sign-ins.</p>
                </Ask>
                <Ask
                  danger
                  label="Remove"
                  title={`Remove ${name}`}
                  run={() => api.deleteProvider({ name }, { ifMatch })}
                >
                  <p>Its sign-ins end.</p>
                </Ask>
              </span>
            );
          },
        }}
      />
    </Card>
  );
}
