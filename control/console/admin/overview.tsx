import type { VNode } from 'preact';
import { formatBytes, formatFree } from '../../../shared/sizes.js';
import { api } from '../session.js';
import { Welcome } from '../transfers/welcome.js';
import { Card, Facts, Page } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { State } from '../ui/values.js';

const EVERY_MS = 15_000;
const WORST_FIRST = ['problem', 'warning'];

function HealthCard(): VNode {
  const state = useLoad(
    async () => {
      const { concerns } = await api.getDiagnosis();
      return WORST_FIRST.flatMap((worst) => concerns.filter(({ level }) => level === worst));
    },
    { everyMs: EVERY_MS },
  );
  return (
    <Card title="Health">
      <Loaded of={state}>
        {(concerns) =>
          concerns.length > 0
            ? concerns.map(({ level, message, remedy }) => (
                <p>
                  <State of={level} /> {message}
                  <small>{remedy}</small>
                </p>
              ))
            : // What was last known says nothing while the server does not answer.
              state.error === undefined && <p>All is well.</p>
        }
      </Loaded>
    </Card>
  );
}

export function Overview(): VNode {
  const usage = useLoad(() => api.getUsage(), { everyMs: EVERY_MS });
  return (
    <Page title="Overview">
      <Welcome />
      <HealthCard />
      <Card title="Space">
        <Loaded of={usage}>
          {({ liveBytes, reservedBytes, reclaimableBytes, freeBytes }) => (
            <Facts
              of={{
                Stored: formatBytes(liveBytes),
                'Held for uploads': formatBytes(reservedBytes),
                'Deleted, not yet freed': formatBytes(reclaimableBytes),
                Free: formatFree(freeBytes),
              }}
            />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
