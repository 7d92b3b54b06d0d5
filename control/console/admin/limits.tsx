import type { VNode } from 'preact';
import { formatBytes, formatFree } from '../../../shared/sizes.js';
import { api } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Field } from '../ui/form.js';
import { Card, Facts, Page } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { Listing } from '../ui/table.js';
import { SettingsCard } from './settings.js';

type LimitName = Exclude<keyof Awaited<ReturnType<typeof api.getLimits>>, 'fairSharing'>;

export function LimitsCard<Name extends LimitName>({
  title,
  labels,
}: {
  title: string;
  labels: Record<Name, string>;
}): VNode {
  return (
    <Loaded of={useLoad(() => api.getLimits())}>
      {(limits) => (
        <SettingsCard
          title={title}
          labels={labels}
          current={limits}
          save={(body) => api.updateLimits({ body }, { ifMatch: limits.version })}
        />
      )}
    </Loaded>
  );
}

function FairSharing(): VNode {
  return (
    <Loaded of={useLoad(() => api.getLimits())}>
      {({ fairSharing, version }) => (
        <Card
          title="Fair sharing"
          actions={
            <Ask
              label={fairSharing ? 'Switch off' : 'Switch on'}
              title={`Switch fair sharing ${fairSharing ? 'off' : 'on'}`}
              run={() => api.updateLimits({ body: { fairSharing: !fairSharing } }, { ifMatch: version })}
            />
          }
        >
          <p>
            {fairSharing
              ? 'Where no cap is set, Sluice holds back the principals that take more than their share.'
              : 'Where no cap is set, the principal with the most connections gets the most bandwidth.'}
          </p>
        </Card>
      )}
    </Loaded>
  );
}

function Classes(): VNode {
  return (
    <Card title="Classes">
      <Listing
        load={(page) => api.listClasses(page)}
        empty="There are no classes."
        columns={{
          Class: ({ name }) => name,
          Weight: ({ weight }) => weight,
          'Waits for a slot': ({ admissionWaitSeconds: wait }) =>
            wait === null ? <span class="faint">As all others</span> : `${wait} s`,
          Actions: ({ name, weight, admissionWaitSeconds, version }) => (
            <Ask
              label="Edit"
              title={`The class ${name}`}
              verb="Save"
              run={(values) =>
                api.updateClass(
                  {
                    name,
                    body: { weight: values.count('weight'), admissionWaitSeconds: values.count('wait') ?? null },
                  },
                  { ifMatch: version },
                )
              }
            >
              <Field
                name="weight"
                label="Weight"
                value={weight}
                required
                hint="Its share of the bandwidth, against the other busy classes."
              />
              <Field
                name="wait"
                label="Seconds to wait for a slot"
                value={admissionWaitSeconds}
                placeholder="As all others"
              />
            </Ask>
          ),
        }}
      />
    </Card>
  );
}

async function collectNow(): Promise<VNode> {
  let freed = 0;
  for (let done = false; !done;) {
    const step = await api.collect();
    [freed, done] = [freed + Number(step.bytes), step.done];
  }
  return <p>Freed {formatBytes(freed)}.</p>;
}

function Space(): VNode {
  return (
    <Card
      title="Space"
      actions={
        <Ask label="Collect now" run={collectNow}>
          <p>This frees what has outlasted the grace period.</p>
        </Ask>
      }
    >
      <Loaded of={useLoad(() => api.getUsage())}>
        {({ liveBytes, reservedBytes, reclaimableBytes, freeBytes }) => (
          <Facts
            of={{
              Live: formatBytes(liveBytes),
              Reserved: formatBytes(reservedBytes),
              Reclaimable: formatBytes(reclaimableBytes),
              Free: formatFree(freeBytes),
            }}
          />
        )}
      </Loaded>
    </Card>
  );
}

export function Limits(): VNode {
  return (
    <Page title="Limits">
      <p class="faint">Changes apply at once. Quotas are on each repository's and each principal's page.</p>
      <div class="columns">
        <div>
          <LimitsCard
            title="Bandwidth caps"
            labels={{
              downloadBytesPerSecond: 'Downloads',
              uploadBytesPerSecond: 'Uploads',
              totalBytesPerSecond: 'Both together',
              gatewayBytesPerSecond: 'Each gateway',
            }}
          />
          <FairSharing />
          <Classes />
          <Space />
        </div>
        <div>
          <LimitsCard
            title="Slots"
            labels={{
              maxDownloads: 'Downloads at once',
              maxUploads: 'Uploads at once',
              maxDownloadsPerPrincipal: 'Downloads for each principal',
              maxUploadsPerPrincipal: 'Uploads for each principal',
              admissionWaitSeconds: 'Seconds to wait for a slot',
              maxQueued: 'Length of a queue',
            }}
          />
          <LimitsCard
            title="Upkeep"
            labels={{
              gcGraceSeconds: 'Grace period, in seconds',
              scrubDays: 'Days between scrubs',
              scrubBytesPerSecond: 'Speed of the scrub',
              eventRetentionDays: 'Days that events are kept',
              minFreeBytes: 'Space that stays free',
              maxReservedBytes: 'Space for unfinished uploads',
            }}
          />
        </div>
      </div>
    </Page>
  );
}
