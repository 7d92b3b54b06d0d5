import type { StoredBlob } from '../../shared/internal/call.js';
import type { Located, Selector } from '../../shared/internal/lookup.js';
import { STALLED_READER_MS } from '../../shared/limits.js';
import type { Store } from '../../shared/node/store/store.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import type { IndexBuilder } from '../blobs/indexes.js';
import type { CheckedBlob, OpenOptions } from '../blobs/open.js';
import type { PublicTurns } from '../guards/public-turns.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import type { Shaper } from '../shaping/shaper.js';
import { Stream } from '../streams/stream.js';
import type { Streams } from '../streams/streams.js';
import type { Locator } from './locator.js';
import type { ByteRange } from './range.js';
import type { ResumeGuard, Tracker } from './resumes.js';
import { send, type SendTools } from './send.js';

// The steps that every kind of download takes: the lookup, the checked reading, the slot and the bandwidth.

export interface DownloadParts extends SendTools {
  store: Store;
  open: (blob: StoredBlob, options: OpenOptions) => CheckedBlob;
  indexes: IndexBuilder;
  locator: Pick<Locator, 'locate'>;
  publicTurns: PublicTurns;
  resumes: ResumeGuard;
  shaper: Shaper;
  streams: Streams;
}

export interface ById {
  repository: string;
  id: string;
}

export interface Body {
  source: CheckedBlob;
  range: ByteRange;
  /** Up to `SLOTLESS_BYTES`, it needs no slot. */
  size: number;
  /** Writes the response's head. */
  begin: () => void;
  track?: Tracker | undefined;
  /** With these bytes the client has the whole artifact, though it has been sent less. */
  completes?: boolean;
}

export async function locate(
  { locator }: DownloadParts,
  exchange: Exchange,
  repository: string,
  selector: Selector,
): Promise<Located> {
  const { credential } = exchange;
  // Neither holds a space, and together they are the whole question.
  const key = `${credential} ${exchange.req.url ?? ''}`;
  const located = await locator.locate({ credential, repository, selector }, key);
  exchange.principal = located.pass.principal;
  exchange.artifactId = located.artifact.id;
  return located;
}

/** A client that leaves does not wait for the end, which may be minutes away. The check goes on without it. */
async function waitForRecheck(exchange: Exchange, recheck: Promise<void>): Promise<void> {
  await new Promise<void>((resolve, reject) => {
    const stopListening = exchange.onInterrupt(reject);
    // This silence is not the reader's.
    exchange.res.setTimeout(0);
    recheck.finally(stopListening).then(resolve, reject);
  });
  exchange.res.setTimeout(STALLED_READER_MS);
}

/** Opens the artifact's blob, for reading up to `end`. */
export function openLocated(
  { open }: DownloadParts,
  exchange: Exchange,
  { blob, pass }: Located,
  end: number,
): CheckedBlob {
  const waitFor = (recheck: Promise<void>): Promise<void> => waitForRecheck(exchange, recheck);
  return open(blob, { principalId: pass.principalId, end, waitFor });
}

/** Waits for a slot, and sends a body that comes from the artifact within the principal's bandwidth. */
export function sendBody(gateway: DownloadParts, exchange: Exchange, located: Located, body: Body): Promise<void> {
  if (exchange.gone) throw new ClientGone();
  const { artifact, blob, pass } = located;
  const { source, range, size, begin, track, completes } = body;
  if (exchange.req.method === 'HEAD') {
    begin();
    exchange.res.end();
    return Promise.resolve();
  }

  const stream = new Stream(gateway.shaper, exchange, {
    direction: 'download',
    pass,
    repository: artifact.repository,
    object: artifact.kind === 'asset' ? artifact.path : formatIdentity(artifact),
    size,
    artifactId: artifact.id,
    blobId: blob.id,
    inspecting: artifact.status === 'quarantined',
  });
  const sendBytes = (): Promise<void> => send(stream, source, range, gateway, begin);
  async function sendAndComplete(): Promise<void> {
    await sendBytes();
    if (exchange.sent === range.end - range.start) stream.credit = blob.size;
  }
  const work = track ? () => track(range, sendBytes) : completes ? sendAndComplete : sendBytes;
  if (pass.class !== 'public') return gateway.streams.run(stream, work);
  return gateway.streams.run(stream, () =>
    gateway.publicTurns.share(exchange.address, (portion) => {
      stream.flow.portion = portion;
      return work();
    }),
  );
}
