import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import type { Activity, GatewayStatus } from 'sluice-store';
import { formatBytes, formatFree, formatRate } from '../../../shared/sizes.js';
import { param } from '../place.js';
import { api, client } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Card, Page, Tabs } from '../ui/layout.js';
import { collect, Loaded, useLoad } from '../ui/loading.js';
import { Listing, Table } from '../ui/table.js';
import { State, When } from '../ui/values.js';
import { Chart, type Rates, SAMPLES } from './chart.js';

const EVERY_MS = 1000;
const MOST_SHOWN = 100;

function ratesBy(key: 'class' | 'principal', items: Activity[]): Rates {
  const rates: Rates = new Map();
  for (const item of items) rates.set(item[key], (rates.get(item[key]) ?? 0) + Number(item.bytesPerSecond));
  return rates;
}

function Controls({ id, kind, state, principal, object }: Activity): VNode {
  const what = `${object} for ${principal}`;
  return (
    <>
      {kind === 'transfer' &&
        (state === 'paused' ? (
          <Ask label="Resume" title={`Resume ${what}`} run={() => api.resumeTransfer({ id })} />
        ) : (
          <Ask label="Pause" title={`Pause ${what}`} run={() => api.pauseTransfer({ id })} />
        ))}
      <Ask
        danger
        label="Cancel"
        title={`Cancel ${what}`}
        verb="Cancel the transfer"
        run={() => api.cancelActivity({ id })}
      />
    </>
  );
}

function Transfers({ items }: { items: Activity[] }): VNode {
  return (
    <Card title="Transfers" actions={items.length > MOST_SHOWN && `The first ${MOST_SHOWN} of ${items.length}`}>
      <Table
        items={items.slice(0, MOST_SHOWN)}
        empty="Nothing is moving or waiting."
        columns={{
          State: ({ state }) => <State of={state} />,
          Object: ({ action, repository, object }) => `${action === 'upload' ? '↑' : '↓'} ${repository}/${object}`,
          Principal: ({ principal }) => principal,
          Class: (item) => item.class,
          Connections: ({ connections }) => connections,
          Moved: ({ bytes }) => formatBytes(bytes),
          Rate: ({ bytesPerSecond, heldBack }) => formatRate(bytesPerSecond) + (heldBack ? ', held back' : ''),
          Actions: (item) => <Controls {...item} />,
        }}
      />
    </Card>
  );
}

function Gateways({ items }: { items: GatewayStatus[] }): VNode {
  const leased = (rate: string, lease: string | null, heldTo: string | null): string =>
    formatRate(rate) +
    (lease === null ? '' : ` of ${formatRate(lease)}`) +
    (heldTo === null ? '' : `, leaders held to ${formatRate(heldTo)}`);
  return (
    <Card title="Gateways and their leases">
      <Table
        items={items}
        empty="No gateway has reported."
        columns={{
          State: ({ state }) => <State of={state} />,
          Gateway: ({ name }) => name,
          Downloads: (each) =>
            `${each.downloads} at ${leased(each.downloadBytesPerSecond, each.leasedDownloadBytesPerSecond, each.heldToDownloadBytesPerSecond)}`,
          Uploads: (each) =>
            `${each.uploads} at ${leased(each.uploadBytesPerSecond, each.leasedUploadBytesPerSecond, each.heldToUploadBytesPerSecond)}`,
          Waiting: ({ waiting }) => waiting,
          Free: ({ freeBytes }) => formatFree(freeBytes),
        }}
      />
    </Card>
  );
}

function Jobs(): VNode {
  const shown = param('jobs') ?? 'all';
  const state = (['queued', 'running', 'failed'] as const).find((each) => each === shown);
  return (
    <Card title="Background jobs">
      <Tabs name="jobs" options={['all', 'queued', 'running', 'failed']} current={shown} />
      <Listing
        everyMs={3 * EVERY_MS}
        load={(page) => api.listJobs({ state, ...page, limit: 10 })}
        empty="There are no such jobs."
        columns={{
          State: (job) => <State of={job.state} />,
          Job: ({ kind, description }) => description ?? kind,
          Progress: ({ progress }) => progress && `${progress.done} of ${progress.total}`,
          Created: ({ createdAt }) => <When at={createdAt} />,
          Attempts: ({ attempts }) => attempts,
          Reason: ({ error }) => error?.message,
          Actions: (job) =>
            job.state === 'failed' ? (
              <Ask label="Retry" title={`Retry this ${job.kind}`} run={() => api.retryJob({ id: job.id })} />
            ) : (
              job.state === 'running' &&
              job.progress && (
                <Ask danger label="Stop" title="Stop this job" run={() => api.cancelJob({ id: job.id })}>
                  <p>What it has done stays done.</p>
                </Ask>
              )
            ),
        }}
      />
    </Card>
  );
}

export function Monitor(): VNode {
  const direction = param('direction') === 'uploads' ? 'upload' : 'download';
  const history = useRef<Record<'class' | 'principal' | 'gateway', Rates>[]>([]);
  const state = useLoad(
    async () => {
      const [activity, gateways, limits] = await Promise.all([
        collect(client.all.listActivity()),
        collect(client.all.listGateways()),
        api.getLimits(),
      ]);
      const moving = activity.filter(({ action, state }) => action === direction && state === 'running');
      const gateway = new Map(
        gateways
          .filter(({ state }) => state !== 'silent')
          .map((each) => [each.name, Number(each[`${direction}BytesPerSecond`])]),
      );
      history.current = [
        ...history.current.slice(1 - SAMPLES),
        { class: ratesBy('class', moving), principal: ratesBy('principal', moving), gateway },
      ];
      const caps = [limits[`${direction}BytesPerSecond`], limits.totalBytesPerSecond].flatMap((cap) =>
        cap === null ? [] : Number(cap),
      );
      return { activity, gateways, samples: history.current, cap: caps.length > 0 ? Math.min(...caps) : undefined };
    },
    { everyMs: EVERY_MS },
  );
  return (
    <Page title="Monitor">
      <Tabs name="direction" options={['downloads', 'uploads']} current={`${direction}s`} />
      <Loaded of={state}>
        {({ activity, gateways, samples, cap }) => (
          <>
            <div class="charts">
              {(['class', 'principal', 'gateway'] as const).map((key) => (
                <Chart title={`By ${key}`} samples={samples.map((sample) => sample[key])} cap={cap} />
              ))}
            </div>
            <Transfers items={activity} />
            <Gateways items={gateways} />
          </>
        )}
      </Loaded>
      <Jobs />
    </Page>
  );
}
