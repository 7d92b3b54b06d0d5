import type { VNode } from 'preact';
import type { Site } from 'sluice-store';
import { PREFETCH_RULE_FORMS } from '../../../shared/api/prefetch-rules.js';
import { exactSize, formatBytes, formatRate } from '../../../shared/sizes.js';
import { api, client } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card, Facts, Page } from '../ui/layout.js';
import { collect, Loaded, useLoad } from '../ui/loading.js';
import { Secret, State, Tags, When } from '../ui/values.js';

const EVERY_MS = 3000;

function Fields({ of }: { of?: Site }): VNode {
  return (
    <>
      <Field name="url" label="URL" value={of?.url} hint="Where its clients reach its gateway." />
      <Field
        name="networks"
        label="Networks"
        value={of?.networks.join(', ')}
        hint="Such as 10.1.0.0/16. The command and the SDK there take their bytes from this site."
      />
      <Field
        name="prefetch"
        label="Prefetch"
        rows={3}
        value={of?.prefetch.join('\n')}
        hint={`One rule to a line: ${PREFETCH_RULE_FORMS}.`}
      />
      <Field
        name="bytesPerSecond"
        label="Cap on the link"
        value={of?.bytesPerSecond && exactSize(of.bytesPerSecond)}
        placeholder="None"
        hint="Bytes a second, such as 5 MB."
      />
    </>
  );
}

function settingsIn(values: FormValues): Pick<Site, 'url' | 'networks' | 'prefetch' | 'bytesPerSecond'> {
  return {
    url: values.optional('url') ?? null,
    networks: values.list('networks'),
    prefetch: values.lines('prefetch'),
    bytesPerSecond: values.size('bytesPerSecond'),
  };
}

function shown({ secret }: { secret: string }): VNode {
  return <Secret what="site's key" text={secret} />;
}

/** Rates and queues are left out for a site that is not up, since they were its last report's. */
function figuresOf({ state, status, bytesPerSecond }: Site): Record<string, string | false> {
  if (!status) return {};
  const { linkBytesPerSecond, pendingArtifacts, pendingBytes, lagSeconds, hits, misses } = status;
  const cap = bytesPerSecond === null ? '' : ` of ${formatRate(bytesPerSecond)}`;
  const pending = `${pendingArtifacts} (${formatBytes(pendingBytes)}), the oldest for ${lagSeconds} s`;
  return {
    Link: state === 'up' && formatRate(linkBytesPerSecond) + cap,
    'Waiting for prefetch': state === 'up' && (pendingArtifacts > 0 ? pending : 'Nothing'),
    Cache: `${formatBytes(status.cachedBytes)} of ${formatBytes(status.cacheSize)}`,
    Hits: `${hits.toLocaleString()} of ${(hits + misses).toLocaleString()} downloads`,
    Saved: formatBytes(status.savedBytes),
  };
}

function SiteCard({ site }: { site: Site }): VNode {
  const { name, state, url, repositories, prefetch, status, version: ifMatch } = site;
  return (
    <Card
      title={name}
      actions={
        <>
          <Ask
            label="Edit"
            verb="Save"
            run={(values) => api.updateSite({ name, body: settingsIn(values) }, { ifMatch })}
          >
            <Fields of={site} />
          </Ask>
          <Ask label="New key" title={`Give ${name} a new key`} run={() => api.rotateSiteKey({ name }).then(shown)}>
            {state !== 'revoked' && <p>The old one works for one more day.</p>}
          </Ask>
          {state !== 'revoked' && (
            <Ask danger label="Revoke" title={`Revoke the keys of ${name}`} run={() => api.revokeSiteKey({ name })} />
          )}
          <Ask danger label="Delete" title={`Delete ${name}`} run={() => api.deleteSite({ name }, { ifMatch })} />
        </>
      }
    >
      {status?.problem && <p class="failure">{status.problem}</p>}
      <Facts
        of={{
          State: <State of={state} />,
          'Last heard': <When at={status?.seenAt} never="Never" />,
          URL: url ?? undefined,
          Reads: repositories ? <Tags of={repositories} /> : 'All repositories',
          Prefetches: prefetch.length > 0 && <Tags of={prefetch} />,
          ...figuresOf(site),
        }}
      />
    </Card>
  );
}

export function Sites(): VNode {
  const sites = useLoad(() => collect(client.all.listSites()), { everyMs: EVERY_MS });
  const create = (values: FormValues): Promise<VNode> =>
    api.createSite({ body: { name: values.text('name'), ...settingsIn(values) } }).then(shown);
  return (
    <Page
      title="Sites"
      actions={
        <Ask primary label="New site" verb="Create" run={create}>
          <Field name="name" label="Name" required />
          <Fields />
        </Ask>
      }
    >
      <Loaded of={sites}>
        {(items) =>
          items.length > 0 ? (
            items.map((site) => <SiteCard key={site.name} site={site} />)
          ) : (
            <p class="empty">
              A site keeps a cache at another place, so that a release crosses the link once. There is none yet.
            </p>
          )
        }
      </Loaded>
    </Page>
  );
}
