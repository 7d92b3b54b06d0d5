import type { VNode } from 'preact';
import type { Principal } from 'sluice-store';
import { PrincipalKind, PrincipalClass } from '../../../shared/api/access.js';
import { ANONYMOUS } from '../../../shared/credentials.js';
import { MIN_PASSWORD_LENGTH } from '../../../shared/limits.js';
import { go, link, param } from '../place.js';
import { api, user } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { FieldError, type FormValues } from '../ui/form-values.js';
import { Check, Field } from '../ui/form.js';
import { Card, Facts, Page } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { Listing } from '../ui/table.js';
import { State, Tags, Used, When } from '../ui/values.js';
import { PrincipalGrants } from './grants.js';
import { Keys } from './keys.js';
import { SettingsCard } from './settings.js';

const KINDS = { user: 'User', service: 'Service account' };
const LIMITS = {
  quotaBytes: 'Quota',
  weight: 'Weight in its class',
  downloadBytesPerSecond: 'Download ceiling',
  uploadBytesPerSecond: 'Upload ceiling',
  maxDownloads: 'Downloads at once',
  maxUploads: 'Uploads at once',
};

function RoleFields({ of }: { of?: Principal }): VNode | null {
  if (of?.class === 'public') return null;
  return (
    <>
      <Field name="class" label="Traffic class" options={PrincipalClass.options} value={of?.class ?? 'interactive'} />
      <Check name="admin" label="An admin, who may do everything" value={of?.admin} />
    </>
  );
}

function roleIn(values: FormValues): { admin: boolean; class: PrincipalClass | undefined } {
  return { class: values.oneOf('class', PrincipalClass.options), admin: values.flag('admin') };
}

async function create(values: FormValues): Promise<void> {
  const body = {
    name: values.text('name'),
    kind: values.oneOf('kind', PrincipalKind.options) ?? 'service',
    ...roleIn(values),
  };
  go(link('principal', { name: (await api.createPrincipal({ body })).name }));
}

export function Principals(): VNode {
  return (
    <Page
      title="Access"
      actions={
        <Ask primary label="New principal" verb="Create" run={create}>
          <Field name="name" label="Name" required />
          <Field
            name="kind"
            label="Kind"
            options={PrincipalKind.options}
            value="user"
            hint="A user can have a password. A service account has only keys."
          />
          <RoleFields />
        </Ask>
      }
    >
      <Listing
        load={(page) => api.listPrincipals(page)}
        empty="There are no principals."
        columns={{
          Name: ({ name, disabled }) => (
            <>
              <a href={link('principal', { name })}>{name}</a> {disabled && <State of="disabled" />}
            </>
          ),
          Kind: ({ kind }) => KINDS[kind],
          Class: (principal) => principal.class,
          'Has rights in': ({ admin, grants }) =>
            admin ? (
              <strong>Everything, as an admin</strong>
            ) : (
              <Tags of={[...new Set(grants.map(({ repository }) => repository))]} />
            ),
          Used: (principal) => <Used of={principal} />,
        }}
      />
    </Page>
  );
}

function Password({ name }: Principal): VNode {
  async function save(values: FormValues): Promise<VNode> {
    if (values.exact('password') !== values.exact('again')) throw new FieldError('again', 'The two passwords differ');
    await api.setPassword({
      name,
      body: { password: values.exact('password'), currentPassword: values.exact('current') || undefined },
    });
    return <p>The password is set. Other sign-ins of {name} have ended.</p>;
  }
  return (
    <Ask label="Set password" run={save}>
      {!user().admin && <Field name="current" label="Current password" secret="current-password" required />}
      <Field
        name="password"
        label="New password"
        secret="new-password"
        required
        hint={`At least ${MIN_PASSWORD_LENGTH} characters.`}
      />
      <Field name="again" label="Once more" secret="new-password" required />
    </Ask>
  );
}

function Details({ principal }: { principal: Principal }): VNode {
  const { name, kind, disabled, hasPassword, createdAt, version: ifMatch } = principal;
  const { admin } = user();
  return (
    <Page
      title={name}
      trail={admin ? [['Access', link('principals')]] : []}
      actions={
        <>
          {kind === 'user' && (admin || hasPassword) && <Password {...principal} />}
          {admin && name !== user().name && name !== ANONYMOUS && (
            <Ask
              danger
              label="Delete"
              title={`Delete ${name}`}
              run={() => api.deletePrincipal({ name }, { ifMatch }).then(() => go(link('principals')))}
            >
              <p>Its keys stop working. What it has published stays.</p>
            </Ask>
          )}
        </>
      }
    >
      <div class="columns">
        <Card
          title={KINDS[kind]}
          actions={
            admin && (
              <Ask
                label="Edit"
                title={name}
                verb="Save"
                run={(values) =>
                  api.updatePrincipal(
                    { name, body: { ...roleIn(values), disabled: values.flag('disabled') } },
                    { ifMatch },
                  )
                }
              >
                <RoleFields of={principal} />
                <Check name="disabled" label="Disabled" value={disabled} />
              </Ask>
            )
          }
        >
          <Facts
            of={{
              State: disabled && <State of="disabled" />,
              Admin: principal.admin ? 'Yes' : 'No',
              Class: principal.class,
              Groups: principal.groups.length > 0 && <Tags of={principal.groups} />,
              'Signs on at': principal.sso?.issuer,
              Password: kind === 'user' && (hasPassword ? 'Set' : 'None'),
              Used: <Used of={principal} />,
              Created: <When at={createdAt} />,
            }}
          />
        </Card>
        <SettingsCard
          title="Limits"
          labels={LIMITS}
          current={principal}
          save={admin ? (body) => api.updatePrincipal({ name, body }, { ifMatch }) : undefined}
        />
      </div>
      <PrincipalGrants {...principal} />
      {name !== ANONYMOUS && <Keys name={name} />}
    </Page>
  );
}

/** With no name in the address, it is the user's own. */
export function PrincipalPage(): VNode {
  const name = param('name');
  const state = useLoad(() => (name === undefined ? api.getCaller() : api.getPrincipal({ name })));
  return <Loaded of={state}>{(principal) => <Details principal={principal} />}</Loaded>;
}
