import type { VNode } from 'preact';
import type { PackageArtifact, PackageEntry } from 'sluice-store';
import { formatBytes } from '../../../shared/sizes.js';
import { go, here, param } from '../place.js';
import { api, client } from '../session.js';
import { downloadEntry } from '../transfers/downloads.js';
import { Field, Form } from '../ui/form.js';
import { Page } from '../ui/layout.js';
import { collect, Loaded, useLoad } from '../ui/loading.js';
import { linkTo, nameOf } from '../ui/names.js';
import { inPages, Listing } from '../ui/table.js';
import { State } from '../ui/values.js';

interface Difference {
  path: string;
  before: PackageEntry | undefined;
  after: PackageEntry | undefined;
}

/** Without a hash, nobody can tell that a file is the same. */
function isSame(before: PackageEntry, after: PackageEntry): boolean {
  const isContentSame = after.type === 'folder' || (after.sha256 !== null && before.sha256 === after.sha256);
  return before.type === after.type && before.mode === after.mode && isContentSame;
}

async function differences({ repository, group, name, id }: PackageArtifact, version: string): Promise<Difference[]> {
  const base = await api.resolvePackage({ repository, group, name, version });
  const read = async (of: string): Promise<Map<string, PackageEntry>> =>
    new Map((await collect(client.listEntries(repository, of))).map((entry) => [entry.path, entry]));
  const [earlier, later] = await Promise.all([read(base.id), read(id)]);
  return [...new Set([...earlier.keys(), ...later.keys()])]
    .sort()
    .map((path) => ({ path, before: earlier.get(path), after: later.get(path) }))
    .filter(({ before, after }) => !before || !after || !isSame(before, after));
}

function describe(entry: PackageEntry | undefined): string | undefined {
  return entry && [entry.type === 'file' ? formatBytes(entry.size) : entry.type, entry.mode ?? []].flat().join(', ');
}

function Changes({ artifact, since }: { artifact: PackageArtifact; since: string }): VNode {
  return (
    <Loaded of={useLoad(() => differences(artifact, since))}>
      {(items) => (
        <Listing<Difference>
          load={inPages(() => items)}
          empty="The two versions have the same files."
          columns={{
            Change: ({ before, after }) => <State of={before ? (after ? 'changed' : 'removed') : 'added'} />,
            Name: ({ path }) => path,
            Before: ({ before }) => describe(before),
            After: ({ after }) => describe(after),
          }}
        />
      )}
    </Loaded>
  );
}

function Entries({ artifact }: { artifact: PackageArtifact }): VNode {
  return (
    <Listing<PackageEntry>
      load={inPages(() => client.listEntries(artifact.repository, artifact.id))}
      empty="It has no files."
      columns={{
        Name: ({ path }) => path,
        Size: ({ type, size }) => (type === 'file' ? formatBytes(size) : type),
        Mode: ({ mode }) => mode,
        Actions: (entry) =>
          entry.type === 'file' &&
          entry.sha256 !== null && (
            <button aria-label={`Download ${entry.path}`} onClick={() => downloadEntry(artifact, entry)}>
              Download
            </button>
          ),
      }}
    />
  );
}

/** A version's files, or those that differ from another version's. */
export function ContentsPage(): VNode {
  const state = useLoad(() => api.getArtifact({ repository: param('repository') ?? '', id: param('id') ?? '' }));
  const since = param('since');
  return (
    <Loaded of={state}>
      {(artifact) =>
        artifact.kind === 'package' && (
          <Page title={since ? `Changes since ${since}` : 'Files'} trail={[[nameOf(artifact), linkTo(artifact)]]}>
            <Form look="inline" verb="Show" onSubmit={(values) => go(here({ since: values.text('since') }))}>
              <Field name="since" label="Only changes since the version" value={since} />
            </Form>
            {since ? <Changes artifact={artifact} since={since} /> : <Entries artifact={artifact} />}
          </Page>
        )
      }
    </Loaded>
  );
}
