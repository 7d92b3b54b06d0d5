import type { TargetedDragEvent, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { Failure } from '../ui/loading.js';
import { upload } from './uploads.js';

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

export function DropZone({ repository, prefix, onChosen }: Props): VNode {
  const [isOver, setOver] = useState(false);
  const [error, setError] = useState<unknown>();
  function send(path: string, file: File): void {
    upload(repository, prefix === undefined ? undefined : prefix + path, file);
    onChosen?.();
  }
  async function drop(event: TargetedDragEvent<HTMLElement>): Promise<void> {
    event.preventDefault();
    setOver(false);
    // The items can be read only until the handler first waits.
    const items = [...(event.dataTransfer?.items ?? [])].map(
      (item) => [item.webkitGetAsEntry(), item.getAsFile()] as const,
    );
    for (const [entry, file] of items) {
      if (entry?.isDirectory) for await (const [path, inner] of filesOf(entry)) send(path, inner);
      else if (file) send(file.name, file);
    }
  }
  return (
    <>
      <label
        class={isOver ? 'drop over' : 'drop'}
        onDragOver={(event) => {
          event.preventDefault();
          setOver(true);
        }}
        onDragLeave={() => setOver(false)}
        onDrop={(event) => void drop(event).catch(setError)}
      >
        Drop {prefix === undefined ? '.upack packages' : 'files or folders'} here, or <u>choose files</u>
        <input
          class="unseen"
          type="file"
          multiple
          onChange={({ currentTarget: input }) => {
            for (const file of input.files ?? []) send(file.name, file);
            input.value = '';
          }}
        />
      </label>
      {error !== undefined && <Failure error={error} />}
    </>
  );
}
