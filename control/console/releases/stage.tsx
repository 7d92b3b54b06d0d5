import type { VNode } from 'preact';
import type { RolloutStatus } from 'sluice-store';
import { HostState } from '../../../shared/api/rollouts.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { here, link, param } from '../place.js';
import { api } from '../session.js';
import { Card, Facts, Page } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { sluiceLine } from '../ui/names.js';
import { Listing } from '../ui/table.js';
import { Copyable, State, Tags, When } from '../ui/values.js';
import { StageActions } from './stage-actions.js';

const EVERY_MS = 2000;

interface Named {
  repository: string;
  group: string;
  name: string;
}

export function packageOfAddress(): Named {
  return { repository: param('repository') ?? '', group: param('group') ?? '', name: param('name') ?? '' };
}

/** Of all the package's stages, or of one. */
export function HistoryCard({ of, everyMs = 0 }: { of: Named & { stage?: string }; everyMs?: number }): VNode {
  return (
    <Card title="History">
      <Listing
        everyMs={everyMs}
        load={(page) => api.listStageHistory({ ...of, ...page, limit: 10 })}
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
  );
}

function Summary({ stage, outcome, hosts, versions }: RolloutStatus): VNode {
  const { repository, serves, rollout, changedBy, changedAt } = stage;
  const versionLink = ({ id, version }: { id: string; version: string }): VNode => (
    <a href={link('artifact', { repository, id })}>{version}</a>
  );
  const later = rollout?.steps.filter((step) => step > rollout.percent).map((step) => `, then ${step}%`);
  return (
    <Card title="Rollout" actions={<StageActions of={stage} />}>
      {rollout?.halted && <p class="failure">The rollout has halted. {rollout.halted}</p>}
      <Facts
        of={{
          Serves: serves ? versionLink(serves) : 'Nothing',
          Changed: changedAt !== null && (
            <>
              <When at={changedAt} /> by {changedBy}
            </>
          ),
          'Rolling out': rollout && (
            <>
              {versionLink(rollout.artifact)} to {rollout.percent}% of the hosts{later}
            </>
          ),
          'Hosts run': versions.length > 0 && (
            <Tags of={versions.map(({ version, hosts }) => `${version ?? 'nothing'} on ${hosts.toLocaleString()}`)} />
          ),
          Outcome: Object.values(hosts).some(Boolean) && <State of={outcome} />,
        }}
      />
    </Card>
  );
}

function HostsCard({ of, counts }: { of: Named & { stage: string }; counts: RolloutStatus['hosts'] }): VNode {
  const state = HostState.options.find((option) => option === param('state'));
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  return (
    <Card title="Hosts">
      <nav class="tabs" aria-label="State of the hosts">
        {[undefined, ...HostState.options].map((option) => (
          <a href={here({ state: option })} aria-current={option === state ? 'page' : undefined}>
            {option ?? 'all'} · {option ? counts[option] : total}
          </a>
        ))}
      </nav>
      <Listing
        everyMs={EVERY_MS}
        load={(page) => api.listHosts({ ...of, state, ...page })}
        empty={state ? `No host is ${state}.` : 'No host has reported. Agents do so when they install from this stage.'}
        columns={{
          Name: ({ host, problem }) => (
            <>
              {host}
              <small>{problem}</small>
            </>
          ),
          State: (host) => <State of={host.state} />,
          Runs: ({ running }) => running?.version,
          Wanted: ({ wanted }) => wanted,
          Principal: ({ principal }) => principal,
          Reported: ({ reportedAt }) => <When at={reportedAt} />,
        }}
      />
    </Card>
  );
}

export function StagePage(): VNode {
  const named = packageOfAddress();
  const of = { ...named, stage: param('stage') ?? '' };
  const { repository, name, stage } = of;
  const identity = formatIdentity(named);
  const status = useLoad(() => api.getRollout(of), { everyMs: EVERY_MS });
  return (
    <Page
      title={`${identity} on ${stage}`}
      trail={[
        [repository, link('repository', { repository, tab: 'releases' })],
        [identity, link('package', { ...named })],
      ]}
    >
      <Loaded of={status}>
        {(shown) => (
          <>
            <Summary {...shown} />
            <HostsCard of={of} counts={shown.hosts} />
            <Card title="Commands">
              <Copyable
                label="line for an agent"
                text={sluiceLine(
                  ['install', '--stage', stage, '--to', `/opt/${name}`, '--watch'],
                  repository,
                  identity,
                )}
              />
              <Copyable
                label="line for CI"
                text={sluiceLine(['rollout', `${repository}:${identity}`, stage, '--wait'])}
              />
            </Card>
            <HistoryCard of={of} everyMs={EVERY_MS} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
