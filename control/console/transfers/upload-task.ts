import { createSHA256 } from 'hash-wasm';
import { type PutOptions, SluiceClientError, SluiceHttpError, type Upload } from 'sluice-store';
import { codeOf } from '../../../shared/errors.js';
import { contentTag } from '../../../shared/etags.js';
import { formatBytes } from '../../../shared/sizes.js';
import { hasEndedInVain } from '../../../shared/upload-rules.js';
import { api, client, may } from '../session.js';
import { noteChangeSoon } from '../store.js';
import { formatTime } from '../ui/values.js';
import { Question, type RunOptions, type TransferTask } from './queue.js';
import { deleteRecord, type UploadRecord, writeRecords } from './upload-journal.js';

type Condition = Pick<PutOptions, 'ifMatch' | 'ifAbsent'>;

/** One part at a time, so that an upload takes one of the browser's connections. */
const ONE_CONNECTION = { concurrency: 1 };

function ignoring(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (codes.includes(codeOf(error) ?? '')) return undefined;
    throw error;
  };
}

async function sha256Of(file: File, { signal, onProgress }: RunOptions): Promise<string> {
  const hash = await createSHA256();
  let doneBytes = 0;
  function write(chunk: Uint8Array): void {
    hash.update(chunk);
    onProgress?.({ phase: 'hashing', doneBytes: (doneBytes += chunk.length), totalBytes: file.size });
  }
  await file.stream().pipeTo(new WritableStream({ write }), { signal });
  return hash.digest('hex');
}

/** A browser refuses to read a file that has changed since it was chosen. */
async function requireReadable(file: File | undefined): Promise<File> {
  if (
    file &&
    (await file
      .slice(0, 1)
      .arrayBuffer()
      .then(Boolean, () => false))
  )
    return file;
  throw new Error('The file has changed or gone since it was chosen. Choose it again.');
}

/** Brings one file to its publication. It replaces other bytes only when the user has agreed to that. */
export class UploadTask implements TransferTask {
  #agreed: Condition | undefined;
  #startsOver = false;

  /** `onRecord` gets the record whenever it changes. */
  constructor(
    private record: UploadRecord,
    private readonly file: File | undefined,
    private readonly onRecord: (record: UploadRecord) => void,
  ) {}

  async run(options: RunOptions): Promise<void> {
    const file = await requireReadable(this.file);
    try {
      await this.#send(file, options);
    } catch (error) {
      if (error instanceof SluiceClientError && ['file_changed', 'size_mismatch'].includes(error.code))
        throw this.#otherFile(await requireReadable(file));
      if (!(error instanceof SluiceHttpError) || error.status !== 412) throw error;
      await this.#dropSession();
      await this.#agreeOnReplacing(file, options);
      return this.run(options);
    }
    await deleteRecord(this.record.id);
    this.record = { ...this.record, sessionId: undefined };
    noteChangeSoon();
  }

  async discard(): Promise<void> {
    const isPublished = await this.#dropSession();
    await deleteRecord(this.record.id);
    if (isPublished) throw new Error('It was published before it could be cancelled.');
  }

  async #send(file: File, options: RunOptions): Promise<unknown> {
    if (this.#startsOver) await this.#dropSession();
    else if (file.name !== this.record.fileName) throw this.#otherFile(file);
    this.#startsOver = false;
    const { repository, path, labels, metadata } = this.record;
    const open = await this.#openSession();
    if (open) return client.resume(repository, open.id, file, { ...options, ...ONE_CONNECTION });

    await this.#save({ fileName: file.name, size: file.size, sessionId: undefined });
    const onSession = ({ id }: Upload): void => void this.#save({ sessionId: id });
    const condition = this.#agreed ?? { ifAbsent: await this.#couldReplace() };
    const all = { ...options, ...ONE_CONNECTION, ...condition, labels, metadata, onSession };
    return path === undefined ? client.publish(repository, file, all) : client.put(repository, path, file, all);
  }

  /** Where it could not, the server refuses other bytes anyway, and takes the same ones. */
  async #couldReplace(): Promise<boolean> {
    const { repository, path } = this.record;
    if (path !== undefined) return may('overwrite', repository, { kind: 'asset', key: path });
    return may('overwrite', repository) && (await api.getRepository({ repository })).allowVersionReplace;
  }

  /** The same bytes need no question. They are still sent, since that repairs a damaged copy. */
  async #agreeOnReplacing(file: File, options: RunOptions): Promise<void> {
    const { repository, path } = this.record;
    const there =
      path === undefined
        ? undefined
        : await api.getAsset({ repository, path }).catch(ignoring('not_found', 'forbidden'));
    const condition = there ? { ifMatch: contentTag(there.sha256) } : {};
    const agree = (): void => void (this.#agreed = condition);
    if (there && Number(there.size) === file.size && there.sha256 === (await sha256Of(file, options))) {
      agree();
      return;
    }
    const message =
      path === undefined
        ? 'This version exists. Replacing it deletes the one that is there.'
        : `This path holds a file${there ? ` of ${formatBytes(there.size)} from ${formatTime(there.createdAt)}` : ''}. Replacing it keeps that as an earlier revision.`;
    throw new Question(message, 'Replace', agree);
  }

  #otherFile({ name }: File): Question {
    const message = `${name} is not the file that this upload began with. Choose that one again, or upload this one from its start.`;
    return new Question(message, 'Start over', () => (this.#startsOver = true));
  }

  async #openSession(): Promise<Upload | undefined> {
    const { repository, sessionId } = this.record;
    const found =
      sessionId === undefined ? undefined : await client.status(repository, sessionId).catch(ignoring('not_found'));
    return found && hasEndedInVain(found.state) ? undefined : found;
  }

  /** Says whether the session had published its file. */
  async #dropSession(): Promise<boolean> {
    const open = await this.#openSession();
    if (open && !open.artifact) await client.cancel(open.repository, open.id);
    if (this.record.sessionId !== undefined) await this.#save({ sessionId: undefined });
    return open?.artifact !== undefined;
  }

  #save(news: Partial<UploadRecord>): Promise<void> {
    this.onRecord((this.record = { ...this.record, ...news }));
    return writeRecords([this.record]);
  }
}
