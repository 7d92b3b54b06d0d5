import type { TargetedDragEvent, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { z } from 'zod';
import { Metadata, NewProperties as Properties } from '../../../shared/api/properties.js';
import { parseInput } from '../../../shared/input.js';
import { api } from '../session.js';
import { ask, type DialogProps } from '../ui/dialog.js';
import { FieldError } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { collect, Failure } from '../ui/loading.js';
import { Tags } from '../ui/values.js';
import { type Chosen, type NewProperties, upload } from './uploads.js';

interface Props {
  repository: string;
  /** The folder that files go into. With none, they are packages. */
  prefix?: string;
  onChosen?: () => void;
}

/** A folder's reader gives its entries in batches, until an empty one. */
async function* filesOf(entry: FileSystemEntry): AsyncGenerator<[path: string, file: File]> {
  if (isFile(entry))
    yield [entry.fullPath.slice(1), await new Promise<File>((resolve, reject) => entry.file(resolve, reject))];
  if (!isFolder(entry)) return;
  const reader = entry.createReader();
  const next = (): Promise<FileSystemEntry[]> => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch = await next(); batch.length > 0; batch = await next())
    for (const child of batch) yield* filesOf(child);
}

function isFile(entry: FileSystemEntry): entry is FileSystemFileEntry {
  return entry.isFile;
}

function isFolder(entry: FileSystemEntry): entry is FileSystemDirectoryEntry {
  return entry.isDirectory;
}

async function requiredFields(repository: string): Promise<string[]> {
  const { schema } = await api.getSchema({ repository });
  return z.array(z.string()).safeParse(schema?.required).data ?? [];
}

function lacking(required: readonly string[], metadata: object = {}): string[] {
  return required.filter((name) => !Object.hasOwn(metadata, name));
}

function propertiesQuestion(
  { labels = [], metadata }: NewProperties,
  required: string[],
  take: (given: NewProperties) => unknown,
): DialogProps {
  const blanks = Object.fromEntries(lacking(required, metadata).map((name) => [name, '']));
  return {
    label: 'Labels and metadata',
    children: (
      <>
        <Field name="labels" label="Labels" rows={2} value={labels.join('\n')} hint="One to a line." />
        <Field
          name="metadata"
          label="Metadata"
          rows={6}
          value={JSON.stringify({ ...blanks, ...metadata }, null, 2)}
          hint={`A JSON object.${required.length > 0 ? ` This repository requires ${required.join(', ')}.` : ''}`}
        />
      </>
    ),
    async run(values) {
      const given = { labels: values.lines('labels'), metadata: values.parsed('metadata', Metadata) };
      parseInput(Properties, given, 'properties');
      const absent = required.filter((name) => (given.metadata[name] ?? '') === '');
      if (absent.length > 0) throw new FieldError('metadata', `Give a value for ${absent.join(', ')}`);
      await take(given);
    },
  };
}

export function DropZone({ repository, prefix, onChosen }: Props): VNode {
  const [isOver, setOver] = useState(false);
  const [error, setError] = useState<unknown>();
  const [properties, setProperties] = useState<NewProperties>();
  // While the server is away, the uploads wait for it, and say so.
  const required = (): Promise<string[]> => requiredFields(repository).catch(() => []);

  async function send(files: [path: string, file: File][]): Promise<void> {
    const chosen = files.map(([path, file]): Chosen => ({
      path: prefix === undefined ? undefined : prefix + path,
      file,
    }));
    async function begin(given: NewProperties | undefined): Promise<void> {
      setProperties(given);
      await upload(repository, chosen, given);
      onChosen?.();
    }
    if (chosen.length === 0) return;
    const names = await required();
    if (lacking(names, properties?.metadata).length === 0) await begin(properties);
    else ask({ ...propertiesQuestion(properties ?? {}, names, begin), verb: 'Upload' });
  }

  async function drop(event: TargetedDragEvent<HTMLElement>): Promise<void> {
    event.preventDefault();
    setOver(false);
    // The items can be read only until the handler first waits.
    const found = [...(event.dataTransfer?.items ?? [])].map(async (item): Promise<[string, File][]> => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      if (entry?.isDirectory) return collect(filesOf(entry));
      return file ? [[file.name, file]] : [];
    });
    await send((await Promise.all(found)).flat());
  }

  const chooser = (text: string, isFolder: boolean): VNode => (
    <label>
      <u>{text}</u>
      <input
        class="unseen"
        type="file"
        multiple
        ref={(input) => void input?.toggleAttribute('webkitdirectory', isFolder)}
        onChange={({ currentTarget: input }) => {
          send([...(input.files ?? [])].map((file) => [file.webkitRelativePath || file.name, file])).catch(setError);
          input.value = '';
        }}
      />
    </label>
  );
  const edit = async (): Promise<void> =>
    ask({ ...propertiesQuestion(properties ?? {}, await required(), setProperties), verb: 'Use for uploads' });
  const fields = Object.entries(properties?.metadata ?? {}).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  return (
    <>
      <div
        class={isOver ? 'drop over' : 'drop'}
        onDragOver={(event) => {
          event.preventDefault();
          setOver(true);
        }}
        onDragLeave={() => setOver(false)}
        onDrop={(event) => void drop(event).catch(setError)}
      >
        <span>
          Drop {prefix === undefined ? '.upack packages' : 'files or folders'} here, or {chooser('choose files', false)}
          {prefix !== undefined && <> or {chooser('choose a folder', true)}</>}.
        </span>
        <button class="link" onClick={() => void edit()}>
          Labels and metadata
        </button>
        {properties && <Tags of={[...(properties.labels ?? []), ...fields]} />}
      </div>
      {error !== undefined && <Failure error={error} />}
    </>
  );
}
