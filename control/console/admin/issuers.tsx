import type { VNode } from 'preact';
import type { Issuer } from 'sluice-store';
import { IssuerSettings } from '../../../shared/api/sign-in.js';
import { api } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card } from '../ui/layout.js';
import { Listing } from '../ui/table.js';

const EXAMPLE = '[{"claims": {"repository": "OWNER/NAME"}, "principal": "ci"}]';

function Fields({ of }: { of?: Issuer }): VNode {
  const rules = of?.rules.map(({ problem, ...rule }) => rule);
  return (
    <>
      <Field name="issuer" label="Issuer" value={of?.issuer} required hint="The tokens' iss, exactly." />
      <Field name="audience" label="Audience" value={of?.audience} required hint="The tokens' aud." />
      <Field name="jwksUrl" label="Address of its keys" value={of?.jwksUrl} placeholder="Discovered from the issuer" />
      <Field
        name="rules"
        label="Rules"
        rows={8}
        required
        value={rules && JSON.stringify(rules, null, 2)}
        hint={`The first that matches decides. For example: ${EXAMPLE}`}
      />
    </>
  );
}

/** A version of 0 stands for an issuer that does not exist yet. */
function save(name: string, values: FormValues, ifMatch = 0): Promise<unknown> {
  const body = {
    issuer: values.text('issuer'),
    audience: values.text('audience'),
    jwksUrl: values.optional('jwksUrl'),
    rules: values.parsed('rules', IssuerSettings.shape.rules),
  };
  return api.setIssuer({ name, body }, { ifMatch });
}

function describeRule({ claims, principal, problem }: Issuer['rules'][number]): VNode {
  const conditions = Object.entries(claims).map(([claim, patterns]) => `${claim} ${[patterns].flat().join(' or ')}`);
  return (
    <div>
      {conditions.join(', ')} → {principal}
      {problem && <small class="problem">{problem}</small>}
    </div>
  );
}

export function IssuersCard(): VNode {
  return (
    <Card
      title="Issuers for CI"
      actions={
        <Ask label="Add issuer" run={(values) => save(values.text('name'), values)}>
          <Field name="name" label="Name" required />
          <Fields />
        </Ask>
      }
    >
      <Listing
        load={(page) => api.listIssuers(page)}
        empty="A trusted issuer lets CI jobs sign in with their OIDC tokens, and keep no key. There is none yet."
        columns={{
          Name: ({ name, issuer }) => (
            <>
              {name}
              <small>{issuer}</small>
            </>
          ),
          Rules: ({ rules }) => rules.map(describeRule),
          Actions: (issuer) => {
            const { name, version: ifMatch } = issuer;
            return (
              <span key={name}>
                <Ask label="Edit" title={name} verb="Save" run={(values) => save(name, values, ifMatch)}>
                  <Fields of={issuer} />
                  <p>A change ends its sign-ins.</p>
                </Ask>
                <Ask danger label="Remove" title={`Remove ${name}`} run={() => api.deleteIssuer({ name }, { ifMatch })}>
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
