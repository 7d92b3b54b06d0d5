import type { VNode } from 'preact';
import type { Grant, Principal } from 'sluice-store';
import { Action } from '../../../shared/api/access.js';
import { ANONYMOUS } from '../../../shared/credentials.js';
import { link } from '../place.js';
import { api, client, user } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Check, Field } from '../ui/form.js';
import { Card } from '../ui/layout.js';
import { collect, Loaded, useLoad } from '../ui/loading.js';
import { Table } from '../ui/table.js';
import { Tags } from '../ui/values.js';

type Rights = Omit<Grant, 'repository'>;

function RightsFields({ actions = Action.options }: { actions?: readonly Action[] | undefined }): VNode {
  return (
    <>
      <Field
        name="prefix"
        label="Only beneath"
        placeholder="Everywhere"
        hint="A folder, a package group, or group/name."
      />
      <fieldset>
        <legend>Actions</legend>
        {actions.map((action) => (
          <Check name={action} label={action} value={action === 'list' || action === 'read'} />
        ))}
      </fieldset>
    </>
  );
}

function rightsIn(values: FormValues): Rights {
  return { pathPrefix: values.optional('prefix'), actions: Action.options.filter((action) => values.flag(action)) };
}

const RIGHTS_COLUMNS = {
  Beneath: ({ pathPrefix }: Rights) => pathPrefix ?? <span class="faint">Everywhere</span>,
  Rights: ({ actions }: Rights) => <Tags of={actions} />,
};

function withGrant<Held extends Rights & { repository?: string }>(held: readonly Held[], added: Held): Held[] {
  const isCovered = held.some(
    ({ repository, pathPrefix, actions }) =>
      repository === added.repository &&
      pathPrefix === added.pathPrefix &&
      added.actions.every((action) => actions.includes(action)),
  );
  if (isCovered && added.actions.length > 0) throw new Error('It has this grant already.');
  return [...held, added];
}

interface GrantsProps {
  title?: string;
  /** Those that can be given. */
  actions?: readonly Action[];
  grants: Grant[];
  empty: string;
  save: (changed: Grant[]) => Promise<unknown>;
}

/** Of a principal or a group. */
export function GrantsCard({ title = 'Grants', actions, grants, empty, save }: GrantsProps): VNode {
  return (
    <Card
      title={title}
      actions={
        user().admin && (
          <Ask
            label="Add grant"
            run={async (values) =>
              save(withGrant(grants, { repository: values.text('repository'), ...rightsIn(values) }))
            }
          >
            <Field name="repository" label="Repository" required hint="A name, or * for all." />
            <RightsFields actions={actions} />
          </Ask>
        )
      }
    >
      <Table
        items={grants}
        empty={empty}
        columns={{
          Repository: ({ repository }) => repository,
          ...RIGHTS_COLUMNS,
          Actions: (grant) =>
            user().admin && (
              <Ask
                danger
                label="Remove"
                title={`Remove this grant in ${grant.repository}`}
                run={() => save(grants.filter((each) => each !== grant))}
              />
            ),
        }}
      />
    </Card>
  );
}

const PUBLIC_READING = {
  title: 'Public reading',
  actions: ['list', 'read'],
  empty: 'Nothing is public. A grant here lets anyone browse or download, with no sign-in.',
} as const;

export function PrincipalGrants({ name, admin, grants, version }: Principal): VNode {
  return (
    <GrantsCard
      grants={grants}
      empty={admin ? 'An admin may do everything, and needs no grants.' : 'It has no grants of its own.'}
      {...(name === ANONYMOUS && PUBLIC_READING)}
      save={(changed) => api.updatePrincipal({ name, body: { grants: changed } }, { ifMatch: version })}
    />
  );
}

export function RepositoryGrants({ repository }: { repository: string }): VNode {
  const load = (): Promise<{ principal: string; grants: Rights[]; version: number }[]> =>
    collect(client.all.listGrants({ repository }));
  /** The API replaces all of a principal's grants, so they are read just before, and must not have changed since. */
  async function change(name: string, how: (held: Rights[]) => Rights[]): Promise<void> {
    const { grants = [], version = 0 } = (await load()).find(({ principal }) => principal === name) ?? {};
    await api.setGrants({ repository, name, body: { grants: how(grants) } }, { ifMatch: version });
  }
  return (
    <Card
      title="Grants"
      actions={
        <Ask
          label="Add grant"
          run={(values) => change(values.text('principal'), (held) => withGrant(held, rightsIn(values)))}
        >
          <Field name="principal" label="Principal" required />
          <RightsFields />
        </Ask>
      }
    >
      <Loaded of={useLoad(load)}>
        {(items) => (
          <Table
            items={items.flatMap(({ principal, grants }) => grants.map((grant) => ({ principal, ...grant })))}
            empty="No principal has a grant that names it."
            columns={{
              Principal: ({ principal }) => principal,
              ...RIGHTS_COLUMNS,
              Actions: ({ principal, pathPrefix, actions }) => (
                <Ask
                  danger
                  label="Remove"
                  title={`Remove this grant of ${principal}`}
                  run={() =>
                    change(principal, (held) =>
                      held.filter((each) => each.pathPrefix !== pathPrefix || String(each.actions) !== String(actions)),
                    )
                  }
                />
              ),
            }}
          />
        )}
      </Loaded>
    </Card>
  );
}

interface WiderGrant extends Rights {
  page: 'principal' | 'group';
  name: string;
  repository: string;
}

/** Only an admin may list the grants for all repositories. */
async function widerGrants(repository: string): Promise<WiderGrant[]> {
  const ofGroups = await collect(client.all.listGroupGrants({ repository }));
  const [principals, groups] = user().admin
    ? await Promise.all([collect(client.all.listPrincipals()), collect(client.all.listGroups())])
    : [[], []];
  const everywhere = (page: WiderGrant['page'], holders: { name: string; grants: Grant[] }[]): WiderGrant[] =>
    holders.flatMap(({ name, grants }) =>
      grants.flatMap((grant) => (grant.repository === '*' ? { page, name, ...grant } : [])),
    );
  return [
    ...ofGroups.flatMap(({ group, grants }) =>
      grants.map((grant): WiderGrant => ({ page: 'group', name: group, repository, ...grant })),
    ),
    ...everywhere('group', groups),
    ...everywhere('principal', principals),
  ];
}

/** The grants that reach a repository through a group, or through `*`. */
export function WiderGrants({ repository }: { repository: string }): VNode {
  const { admin } = user();
  return (
    <Card title="Who else reaches it">
      <Loaded of={useLoad(() => widerGrants(repository))}>
        {(items) => (
          <Table
            items={items}
            empty={admin ? 'Only the admins.' : 'No group has a grant that names it.'}
            columns={{
              Name: ({ page, name }) => (admin ? <a href={link(page, { name })}>{name}</a> : name),
              Kind: ({ page }) => page,
              Grant: (grant) => (grant.repository === '*' ? 'For all repositories' : 'For this one'),
              ...RIGHTS_COLUMNS,
            }}
          />
        )}
      </Loaded>
      {!admin && <small>Only an admin sees the grants for all repositories.</small>}
    </Card>
  );
}
