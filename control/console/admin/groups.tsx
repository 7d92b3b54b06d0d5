import type { VNode } from 'preact';
import type { Group } from 'sluice-store';
import { go, link, param } from '../place.js';
import { api } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card, Page } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { Listing } from '../ui/table.js';
import { GrantsCard } from './grants.js';

async function create(values: FormValues): Promise<void> {
  const body = { name: values.text('name'), description: values.text('description') };
  go(link('group', { name: (await api.createGroup({ body })).name }));
}

export function Groups(): VNode {
  return (
    <Page
      title="Groups"
      actions={
        <Ask primary label="New group" verb="Create" run={create}>
          <Field name="name" label="Name" required />
          <Field name="description" label="Description" />
        </Ask>
      }
    >
      <Listing
        load={(page) => api.listGroups(page)}
        empty="A group gives its grants to all its members. There is none yet."
        columns={{
          Name: ({ name }) => <a href={link('group', { name })}>{name}</a>,
          Description: ({ description }) => description,
          Grants: ({ grants }) => grants.length,
        }}
      />
    </Page>
  );
}

function Members({ name }: { name: string }): VNode {
  return (
    <Card
      title="Members"
      actions={
        <Ask label="Add member" run={(values) => api.addMember({ name, principal: values.text('principal') })}>
          <Field name="principal" label="Principal" required />
        </Ask>
      }
    >
      <Listing
        load={(page) => api.listMembers({ name, ...page })}
        empty="It has no members."
        columns={{
          Name: ({ principal }) => <a href={link('principal', { name: principal })}>{principal}</a>,
          'Added by': ({ bySso }) => (bySso ? 'Single sign-on' : 'An admin'),
          Actions: ({ principal }) => (
            <Ask
              danger
              label="Remove"
              title={`Take ${principal} out`}
              run={() => api.removeMember({ name, principal })}
            />
          ),
        }}
      />
    </Card>
  );
}

function Details({ name, description, grants, version: ifMatch }: Group): VNode {
  return (
    <Page
      title={name}
      trail={[['Groups', link('groups')]]}
      actions={
        <>
          <Ask
            label="Edit"
            verb="Save"
            run={(values) => api.updateGroup({ name, body: { description: values.text('description') } }, { ifMatch })}
          >
            <Field name="description" label="Description" value={description} />
          </Ask>
          <Ask
            danger
            label="Delete"
            title={`Delete ${name}`}
            run={() => api.deleteGroup({ name }, { ifMatch }).then(() => go(link('groups')))}
          >
            <p>Its members lose its grants.</p>
          </Ask>
        </>
      }
    >
      <p>{description}</p>
      <GrantsCard
        grants={grants}
        empty="It gives no rights yet."
        save={(changed) => api.updateGroup({ name, body: { grants: changed } }, { ifMatch })}
      />
      <Members name={name} />
    </Page>
  );
}

export function GroupPage(): VNode {
  const state = useLoad(() => api.getGroup({ name: param('name') ?? '' }));
  return <Loaded of={state}>{(group) => <Details {...group} />}</Loaded>;
}
