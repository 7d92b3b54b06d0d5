import type { VNode } from 'preact';
import { objectOf } from '../../../shared/api/grant-scope.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { link, param } from '../place.js';
import { api, client, may } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Card, Page } from '../ui/layout.js';
import { collect, Loaded, useLoad } from '../ui/loading.js';
import { Listing, Table } from '../ui/table.js';
import { When } from '../ui/values.js';
import { ArtifactList } from './artifact-list.js';

export function PackagePage(): VNode {
  const named = { repository: param('repository') ?? '', group: param('group') ?? '', name: param('name') ?? '' };
  const { repository, ...name } = named;
  const tops = useLoad(async () => {
    const entries = await collect(client.all.listStages(named));
    return Promise.all(entries.flatMap(({ stage, served }) => (served ? api.getStage({ ...named, stage }) : [])));
  });
  return (
    <Page title={formatIdentity(named)} trail={[[repository, link('repository', { repository, tab: 'packages' })]]}>
      <Card title="Stages">
        <Loaded of={tops}>
          {(items) => (
            <Table
              items={items}
              empty="No stage serves a version. Stage one on its page."
              columns={{
                Stage: ({ stage }) => <strong>{stage}</strong>,
                Serves: ({ serves }) =>
                  serves && <a href={link('artifact', { repository, id: serves.id })}>{serves.version}</a>,
                Actions: ({ stage, serves, previous, version }) =>
                  previous &&
                  may('promote', repository, objectOf({ kind: 'package', ...name })) && (
                    <Ask
                      label="Roll back"
                      title={`Roll ${stage} back`}
                      run={() => api.rollBackStage({ repository, body: { ...name, stage } }, { ifMatch: version })}
                    >
                      <p>
                        This takes {serves?.version} out of the stage, so that its agents get {previous.version}.
                      </p>
                    </Ask>
                  ),
              }}
            />
          )}
        </Loaded>
      </Card>
      <Card title="Versions">
        <ArtifactList
          load={(page) => api.listVersions({ ...named, ...page })}
          prefix={`${formatIdentity(named)}@`}
          empty="It has no versions."
        />
      </Card>
      <Card title="History of the stages">
        <Listing
          load={(page) => api.listStageHistory({ ...named, ...page, limit: 10 })}
          empty="Nothing has been staged."
          columns={{
            Time: ({ time }) => <When at={time} />,
            Change: ({ version, action }) => `${version} ${action}`,
            Stage: ({ stage }) => stage,
            By: ({ actor }) => actor,
            Reason: ({ reason }) => reason,
          }}
        />
      </Card>
    </Page>
  );
}
