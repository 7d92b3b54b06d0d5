import { createSHA256 } from 'hash-wasm';
import {
  type Artifact,
  type Published,
  type PutOptions,
  SluiceClientError,
  SluiceHttpError,
  type Upload,
} from 'sluice-store';
import { z } from 'zod';
import { contentTag } from '../../../shared/etags.js';
import { formatBytes } from '../../../shared/sizes.js';
import { hasEndedInVain } from '../../../shared/upload-rules.js';
import { api, client, may } from '../session.js';
import { noteChangeSoon } from '../store.js';
import { ignoring } from '../ui/loading.js';
import { formatTime } from '../ui/values.js';
import { Question, type RunOptions, type TransferTask } from './queue.js';
import { deleteRecord, type UploadRecord, writeRecords } from './upload-journal.js';

type Condition = Pick<PutOptions, 'ifMatch' | 'ifAbsent'>;

/** What the server says of a version that has failed a condition. */
const Conflict = z.object({ current: z.object({ group: z.string(), name: z.string(), version: z.string() }) });

/** One part at a time, so that an upload takes one of the browser's connections. */
const ONE_CONNECTION = { concurrency: 1 };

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
  const firstByte = file?.slice(0, 1).arrayBuffer();
  if (file && (await firstByte?.catch(() => undefined))) return file;
  throw new Error('The file has changed or gone since it was chosen. Choose it again.');
}

/** Brings one file to its publication. It replaces other bytes only when the user has agreed to that. */
export class UploadTask implements TransferTask {
  #agreed: Condition | undefined;
  #startsOver = false;
  /** All of a single PUT has gone out, and no answer has come. */
  #isInDoubt = false;
  /** What is left to do once the file is published. */
  #finish: (() => Promise<unknown>) | undefined;

  /** `onRecord` gets the record whenever it changes. */
  constructor(
    private record: UploadRecord,
    private readonly file: File | undefined,
    private readonly onRecord: (record: UploadRecord) => void,
  ) {}

  async run(options: RunOptions): Promise<void> {
    if (!this.#finish) {
      const isResumed = this.record.sessionId !== undefined;
      const published = await this.#publish(await requireReadable(this.file), options);
      this.#finish = () => (published.created && !isResumed ? Promise.resolve() : this.#compareProperties(published));
      this.record = { ...this.record, sessionId: undefined };
      await deleteRecord(this.record.id);
      noteChangeSoon();
    }
    await this.#finish();
  }

  async discard(): Promise<void> {
    const [isPublished, isInDoubt] = [await this.#dropSession(), this.#isInDoubt];
    this.#isInDoubt = false;
    await deleteRecord(this.record.id);
    if (!isPublished && !isInDoubt) return;
    noteChangeSoon();
    throw new Error(
      isPublished
        ? 'It was published before it could be cancelled.'
        : 'All its bytes had been sent, so it may have been published. Look at the list.',
    );
  }

  async #publish(file: File, options: RunOptions): Promise<Published> {
    const onProgress: RunOptions['onProgress'] = (progress) => {
      this.#isInDoubt ||= this.record.sessionId === undefined && progress.pendingBytes === file.size;
      options.onProgress?.(progress);
    };
    try {
      const published = await this.#send(file, { ...options, onProgress });
      this.#isInDoubt = false;
      return published;
    } catch (error) {
      if (error instanceof SluiceClientError && ['file_changed', 'size_mismatch'].includes(error.code))
        throw this.#otherFile(await requireReadable(file));
      if (!(error instanceof SluiceHttpError)) throw error;
      this.#isInDoubt &&= error.status >= 500;
      if (error.status !== 412) throw error;
      await this.#dropSession();
      await this.#agreeOnReplacing(file, await this.#holderOfName(error), options);
      return this.#publish(file, options);
    }
  }

  async #send(file: File, options: RunOptions): Promise<Published> {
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

  /** Gives nothing if the name is free, or the user may not see what has it. */
  async #holderOfName({ details }: SluiceHttpError): Promise<Artifact | undefined> {
    const { repository, path } = this.record;
    const version = Conflict.safeParse(details).data?.current;
    const finding =
      path === undefined
        ? version && api.resolvePackage({ repository, ...version })
        : api.getAsset({ repository, path });
    return finding?.catch(ignoring('not_found', 'forbidden'));
  }

  /** The same bytes need no question. They are still sent, since that repairs a damaged copy. */
  async #agreeOnReplacing(file: File, there: Artifact | undefined, options: RunOptions): Promise<void> {
    const isGone = !there && this.#agreed?.ifMatch !== undefined;
    const condition = there ? { ifMatch: contentTag(there.sha256) } : {};
    const isSame = there && Number(there.size) === file.size && there.sha256 === (await sha256Of(file, options));
    this.#agreed = isSame ? condition : undefined;
    if (isSame || isGone) return;
    const what = there ? ` of ${formatBytes(there.size)} from ${formatTime(there.createdAt)}` : '';
    const message =
      this.record.path === undefined
        ? `This version exists, as a package${what}. Replacing it deletes that one.`
        : `This path holds a file${what}. Replacing it keeps that as an earlier revision.`;
    throw new Question(message, 'Replace', () => (this.#agreed = condition));
  }

  /** Bytes that were there already keep their labels and metadata, and a session keeps those that it began with. */
  async #compareProperties({ repository, id }: Pick<Artifact, 'repository' | 'id'>): Promise<void> {
    const { labels, metadata } = this.record;
    if (!labels || !metadata) return;
    const held = await api.getProperties({ repository, id }).catch(ignoring('not_found', 'forbidden'));
    if (held && JSON.stringify([held.labels, held.metadata]) === JSON.stringify([[...new Set(labels)], metadata]))
      return;
    const message = `It is stored, but it ${held ? 'has' : 'may have'} other labels and metadata than you gave.`;
    const set = (): Promise<unknown> =>
      api.updateProperties({ repository, id, body: { labels, metadata } }, { ifMatch: held?.version }).finally(() => {
        this.#finish = () => this.#compareProperties({ repository, id });
        noteChangeSoon();
      });
    throw new Question(message, 'Set mine', () => (this.#finish = set));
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
