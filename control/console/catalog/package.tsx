import type { VNode } from 'preact';
import type { Artifact } from 'sluice-store';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { link } from '../place.js';
import { Serving } from '../releases/board.js';
import { StageActions } from '../releases/stage-actions.js';
import { HistoryCard, packageOfAddress } from '../releases/stage.js';
import { api, client, isVisitor } from '../session.js';
import { Card, Page } from '../ui/layout.js';
import { collect, Loaded, useLoad } from '../ui/loading.js';
import { sluiceLine } from '../ui/names.js';
import { Table } from '../ui/table.js';
import { Copyable } from '../ui/values.js';
import { ArtifactList } from './artifact-list.js';

export function PackagePage(): VNode {
  const named = packageOfAddress();
  const { repository } = named;
  const stages = useLoad(() => collect(client.all.listRepositoryStages(named)));
  // A package with no stable version has no latest.
  const latest = useLoad(() => api.resolvePackage(named));
  const marks = ({ id }: Artifact): string[] => [
    ...(latest.error === undefined && latest.data?.id === id ? ['latest'] : []),
    ...(stages.data ?? []).flatMap(({ stage, serves }) => (serves?.id === id ? `on ${stage}` : [])),
  ];
  const fetchLine = (...flags: string[]): string => sluiceLine(['fetch', ...flags], repository, formatIdentity(named));
  return (
    <Page title={formatIdentity(named)} trail={[[repository, link('repository', { repository, tab: 'packages' })]]}>
      <Card title="Stages">
        <Loaded of={stages}>
          {(items) => (
            <Table
              items={items}
              empty="No stage serves a version. Stage one on its page."
              columns={{
                Stage: ({ stage }) => <strong>{stage}</strong>,
                Serves: (stage) => <Serving of={stage} />,
                Actions: (stage) => <StageActions of={stage} />,
              }}
            />
          )}
        </Loaded>
      </Card>
      <Card title="Versions">
        <ArtifactList
          load={(page) => api.listVersions({ ...named, ...page })}
          prefix={`${formatIdentity(named)}@`}
          marks={marks}
          empty="It has no versions."
        />
      </Card>
      <Card title="Fetch it">
        {latest.data && <Copyable label="line for the latest version" text={fetchLine()} />}
        {stages.data?.map(
          ({ stage, serves }) => serves && <Copyable label={`line for ${stage}`} text={fetchLine('--stage', stage)} />,
        )}
        <small>A version's own page has the lines for exactly that version.</small>
      </Card>
      {!isVisitor() && <HistoryCard of={named} />}
    </Page>
  );
}
