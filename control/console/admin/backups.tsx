import type { VNode } from 'preact';
import { describeProtection } from '../../../shared/api/backups.js';
import { formatBytes } from '../../../shared/sizes.js';
import { api } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Card, Page } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { Listing } from '../ui/table.js';
import { formatTime, State, When } from '../ui/values.js';
import { LimitsCard } from './limits.js';
import { PausedCard } from './paused.js';

const EVERY_MS = 2000;

export function Backups(): VNode {
  const protection = useLoad(() => api.getProtection(), { everyMs: EVERY_MS });
  return (
    <Page
      title="Backups"
      actions={
        protection.data?.schedule === 'running' && <Ask primary label="Back up now" run={() => api.requestBackup()} />
      }
    >
      <PausedCard only="backups" />
      <Card title="Protection">
        <Loaded of={protection}>
          {(shown) => {
            const [last, next] = describeProtection(shown, formatTime);
            return (
              <>
                <p class={shown.lastGood ? undefined : 'failure'}>{last}</p>
                <p>{next}</p>
              </>
            );
          }}
        </Loaded>
        <small>
          Restore with <code>sluice backup restore</code>.
        </small>
      </Card>
      <LimitsCard
        title="Settings for a schedule"
        labels={{
          backupEveryHours: 'Hours between backups',
          backupsKept: 'Restore points kept',
          backupBytesPerSecond: 'Speed',
        }}
      />
      <Card title="Runs">
        <Listing
          everyMs={EVERY_MS}
          load={(page) => api.listBackups({ ...page, limit: 20 })}
          empty="No backup has run."
          columns={{
            State: ({ state, removed }) => <State of={removed ? 'no longer kept' : state} />,
            Started: ({ startedAt }) => <When at={startedAt} never="Not yet" />,
            Copied: ({ copiedBytes, totalBytes }) => `${formatBytes(copiedBytes)} of ${formatBytes(totalBytes)}`,
            'Restore point': ({ point, failure, warnings }) => (
              <>
                <code>{point}</code>
                {[failure, ...warnings].map((line) => (
                  <small>{line}</small>
                ))}
              </>
            ),
          }}
        />
      </Card>
    </Page>
  );
}
