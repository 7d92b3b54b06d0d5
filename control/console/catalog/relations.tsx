import type { VNode } from 'preact';
import type { Artifact, ArtifactDetails, AssetArtifact } from 'sluice-store';
import { contentTag } from '../../../shared/etags.js';
import { formatBytes } from '../../../shared/sizes.js';
import { go, link } from '../place.js';
import { api, mayOn } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Field } from '../ui/form.js';
import { Card } from '../ui/layout.js';
import { ArtifactLink, linkTo } from '../ui/names.js';
import { Listing, Table } from '../ui/table.js';
import { When } from '../ui/values.js';

export function RevisionsCard({
  artifact,
  current,
}: {
  artifact: AssetArtifact;
  current: Artifact | undefined;
}): VNode {
  const { repository, path } = artifact;
  return (
    <Card title="Revisions">
      <Listing
        load={async (page) => {
          // After a move, this loads before the page has the new path.
          const now = await api.getArtifact({ repository, id: artifact.id });
          return api.listRevisions({ repository, path: now.kind === 'asset' ? now.path : path, ...page, limit: 10 });
        }}
        empty="It has no revisions."
        columns={{
          Revision: (each) =>
            each.id === artifact.id ? (
              <strong>{each.revision}</strong>
            ) : (
              <ArtifactLink to={each} text={String(each.revision)} />
            ),
          Size: ({ size }) => formatBytes(size),
          Published: ({ createdAt }) => <When at={createdAt} />,
          Actions: ({ id, revision }) =>
            id === current?.id ? (
              <span class="faint">Current</span>
            ) : (
              current &&
              mayOn('overwrite', artifact) && (
                <Ask
                  label="Restore"
                  title={`Restore revision ${revision}`}
                  run={async () =>
                    go(
                      linkTo(
                        await api.restoreRevision(
                          { repository, body: { path, revision } },
                          { ifMatch: contentTag(current.sha256) },
                        ),
                      ),
                    )
                  }
                >
                  <p>Its bytes and properties become current, as a new revision.</p>
                </Ask>
              )
            ),
        }}
      />
    </Card>
  );
}

export function DependencyCards({ artifact }: { artifact: Extract<ArtifactDetails, { kind: 'package' }> }): VNode {
  const { repository, group, name, version } = artifact;
  return (
    <>
      <Card title="Dependencies">
        <Table
          items={artifact.dependencies}
          empty="It needs no other package."
          columns={{
            Package: ({ text, group, name }) =>
              name === undefined ? text : <a href={link('package', { repository, group, name })}>{text}</a>,
          }}
        />
      </Card>
      <Card title="Dependants">
        <Listing
          load={(page) => api.listDependants({ repository, group, name, version, ...page, limit: 10 })}
          empty="No package here needs this version."
          columns={{
            Package: (each) => <ArtifactLink to={each.artifact} />,
            Wants: ({ range }) => range ?? 'any version',
          }}
        />
      </Card>
    </>
  );
}

export function ReferencesCard({ artifact }: { artifact: Artifact }): VNode {
  const { repository, id } = artifact;
  const mayChange = mayOn('reference', artifact);
  return (
    <Card
      title="References"
      actions={
        mayChange && (
          <Ask
            label="Add reference"
            run={(values) =>
              api.addReference({ repository, id, key: values.text('key'), body: { note: values.optional('note') } })
            }
          >
            <Field
              name="key"
              label="Key"
              required
              hint="Names what uses it, such as cluster-eu. A referenced artifact cannot be deleted."
            />
            <Field name="note" label="Note" />
          </Ask>
        )
      }
    >
      <Listing
        load={(page) => api.listReferences({ repository, id, ...page })}
        empty="Nothing holds on to it."
        columns={{
          Key: ({ key }) => key,
          Note: ({ note }) => note,
          By: ({ createdBy }) => createdBy,
          Actions: ({ key }) =>
            mayChange && (
              <Ask
                danger
                label="Remove"
                title={`Remove the reference ${key}`}
                run={() => api.removeReference({ repository, id, key })}
              />
            ),
        }}
      />
    </Card>
  );
}
