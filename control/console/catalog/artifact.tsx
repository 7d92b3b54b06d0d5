import type { VNode } from 'preact';
import type { Artifact, ArtifactDetails, Provenance } from 'sluice-store';
import { contentTag } from '../../../shared/etags.js';
import { KiB } from '../../../shared/limits.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { formatBytes } from '../../../shared/sizes.js';
import { go, link, param } from '../place.js';
import { askingIfServed } from '../releases/served.js';
import { api, isVisitor, mayDownload, mayOn } from '../session.js';
import { download } from '../transfers/downloads.js';
import { Ask } from '../ui/dialog.js';
import { Field } from '../ui/form.js';
import { Card, Facts, Page, type Trail } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { ArtifactLink, fileNameOf, folderTrail, nameOf } from '../ui/names.js';
import { Copyable, Json, Markdown, When } from '../ui/values.js';
import { AddToCollection } from './add-to-collection.js';
import { FetchingCard } from './fetching.js';
import { PropertiesCard } from './properties.js';
import { DependencyCards, ReferencesCard, RevisionsCard } from './relations.js';
import { ReleaseCard } from './release.js';

const CONTENT_STATES = { pending: 'Not checked yet', passed: 'Checked', failed: 'Corrupt' };

function trailOf(artifact: ArtifactDetails): Trail {
  const { repository } = artifact;
  if (artifact.kind === 'asset') return folderTrail(repository, artifact.path);
  const { group, name } = artifact;
  return [
    [repository, link('repository', { repository, tab: 'packages' })],
    [formatIdentity({ group, name }), link('package', { repository, group, name })],
  ];
}

interface Shown {
  artifact: ArtifactDetails;
  /** What its name holds now, if that is known. Of a file, it may be a later revision. */
  current: Artifact | undefined;
}

function Actions({ artifact, current }: Shown): VNode {
  const { repository, id } = artifact;
  const path = artifact.kind === 'asset' ? artifact.path : undefined;
  const isLatest = current?.id === id;
  const isEarlier = current !== undefined && !isLatest;
  const isReadable = mayDownload(artifact) && !artifact.damaged;
  const ifMatch = contentTag(artifact.sha256);
  const move = (from: string, to: string): Promise<unknown> =>
    api.moveAssets({ repository, body: { from, to } }, { ifMatch });
  const servedBy = artifact.kind === 'package' ? artifact.servedBy : [];
  async function remove(force: boolean): Promise<void> {
    if (path !== undefined && !isEarlier) await api.deleteAsset({ repository, path }, { ifMatch });
    else await api.deleteArtifact({ repository, id, force });
    // A package is gone with its last version.
    go(trailOf(artifact).at(path === undefined ? 0 : -1)?.[1] ?? '');
  }
  return (
    <>
      {mayOn('list', artifact) && <AddToCollection artifacts={[artifact]} />}
      {artifact.kind === 'asset' && isLatest && mayOn('delete', artifact) && mayOn('upload', artifact) && (
        <Ask label="Move" run={(values) => move(artifact.path, values.text('to'))}>
          <Field name="to" label="New path" value={artifact.path} required />
        </Ask>
      )}
      {current && mayOn('delete', artifact) && (
        <Ask danger label="Delete" title={`Delete ${nameOf(artifact)}`} run={() => askingIfServed('Delete', remove)}>
          {servedBy.length > 0 && <p class="failure">This version is served by {servedBy.join(', ')}.</p>}
          <p>
            {path !== undefined && (isEarlier ? 'Only this earlier revision goes. ' : 'All its revisions go. ')}It can
            be brought back until the grace period ends.
          </p>
        </Ask>
      )}
      {artifact.kind === 'package' && isReadable && (
        <a class="button" href={link('contents', { repository, id })}>
          Files
        </a>
      )}
      {isReadable && (
        <button class="primary" onClick={() => download(artifact)}>
          Download
        </button>
      )}
    </>
  );
}

function ProvenanceCard({ first, promotions, claims = {} }: Provenance): VNode {
  const steps = [first, ...promotions].map((step, index) => ({ ...step, what: index === 0 ? 'Uploaded' : 'Promoted' }));
  return (
    <Card title="Provenance">
      {steps.map(({ what, repository, by, time }) => (
        <p>
          {what} to {repository ?? 'a repository that you cannot see'} by {by}, <When at={time} />
        </p>
      ))}
      <Facts of={claims} />
    </Card>
  );
}

function Details({ artifact, current }: Shown): VNode {
  const { size, sha256, createdAt, publishedBy, copiedFrom, damaged } = artifact;
  const { title, description } = artifact.kind === 'package' ? artifact.manifest : {};
  const check = artifact.kind === 'package' ? artifact.contentCheck : undefined;
  const mayList = mayOn('list', artifact);
  return (
    <Page
      title={artifact.kind === 'asset' ? fileNameOf(artifact) : nameOf(artifact)}
      trail={trailOf(artifact)}
      actions={<Actions artifact={artifact} current={current} />}
    >
      {current && current.id !== artifact.id && (
        <p class="failure">
          This is an earlier revision. The path now holds <ArtifactLink to={current} text="a later one" />.
        </p>
      )}
      {damaged && (
        <p class="failure">
          Its stored bytes are damaged, and are not served. Upload the same file again to repair it.
        </p>
      )}
      {check?.state === 'failed' && (
        <p class="failure">This version is never chosen as the latest, by a range or by a stage. {check.problem}</p>
      )}
      <div class="columns">
        <div>
          <Card title={typeof title === 'string' && title.trim() ? title : 'Overview'}>
            {typeof description === 'string' && <Markdown text={description} />}
            <Facts
              of={{
                Size: formatBytes(size) + (Number(size) < KiB ? '' : ` (${Number(size).toLocaleString()} bytes)`),
                Published: (
                  <>
                    <When at={createdAt} /> by {publishedBy}
                  </>
                ),
                'Copied from': copiedFrom && (
                  <ArtifactLink to={copiedFrom} text={`${copiedFrom.repository}: ${nameOf(copiedFrom)}`} />
                ),
                Content: check && CONTENT_STATES[check.state],
                'SHA-256': <Copyable label="SHA-256" text={sha256} />,
              }}
            />
          </Card>
          {mayOn('read', artifact) && artifact.status !== 'quarantined' && !damaged && (
            <FetchingCard artifact={artifact} />
          )}
          {artifact.kind === 'package' ? (
            <Card title="Manifest">
              <Json of={artifact.manifest} />
            </Card>
          ) : (
            mayList && <RevisionsCard artifact={artifact} current={current} />
          )}
        </div>
        <div>
          <ReleaseCard artifact={artifact} />
          <PropertiesCard artifact={artifact} />
          <ProvenanceCard {...artifact.provenance} />
          {artifact.kind === 'package' && mayList && !isVisitor() && <DependencyCards artifact={artifact} />}
          {mayList && !isVisitor() && <ReferencesCard artifact={artifact} />}
        </div>
      </div>
    </Page>
  );
}

async function load(repository: string, id: string): Promise<Shown> {
  const artifact = await api.getArtifact({ repository, id });
  if (artifact.kind === 'package') return { artifact, current: artifact };
  return { artifact, current: await api.getAsset({ repository, path: artifact.path }).catch(() => undefined) };
}

export function ArtifactPage(): VNode {
  const state = useLoad(() => load(param('repository') ?? '', param('id') ?? ''));
  return <Loaded of={state}>{(shown) => <Details {...shown} />}</Loaded>;
}
