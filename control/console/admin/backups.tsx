import type { VNode } from 'preact';
import { formatBytes } from '../../../shared/sizes.js';
import { api } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Card, Page } from '../ui/layout.js';
import { Listing } from '../ui/table.js';
import { State, When } from '../ui/values.js';
import { LimitsCard } from './limits.js';
import { HealthCard } from './overview.js';
import { PausedCard } from './paused.js';

export function Backups(): VNode {
  return (
    <Page
      title="Backups"
      actions={
        <Ask primary label="Back up now" run={() => api.requestBackup()}>
          <p>The request waits until the backup role takes it.</p>
        </Ask>
      }
    >
      <PausedCard only="backups" />
      <HealthCard only="backups" whenWell="The backups are up to date." />
      <p class="faint">
        The schedule runs only where <code>SLUICE_BACKUP_VAULT</code> is set on the server. Restore with{' '}
        <code>sluice backup restore</code>.
      </p>
      <LimitsCard
        title="Schedule"
        labels={{
          backupEveryHours: 'Hours between backups',
          backupsKept: 'Restore points kept',
          backupBytesPerSecond: 'Speed',
        }}
      />
      <Card title="Runs">
        <Listing
          everyMs={2000}
          load={(page) => api.listBackups({ ...page, limit: 20 })}
          empty="No backup has run."
          columns={{
            State: ({ state }) => <State of={state} />,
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
