import { SluiceError } from '../../shared/errors.js';
import { contentTag, listsTag } from '../../shared/etags.js';
import type { Located, Selector } from '../../shared/internal/lookup.js';
import { STALLED_READER_MS } from '../../shared/limits.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { openBlob, type ReaderParts } from '../blobs/open.js';
import type { PublicTurns } from '../guards/public-turns.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import type { Shaper } from '../shaping/shaper.js';
import { Stream } from '../streams/stream.js';
import type { Streams } from '../streams/streams.js';
import { fileHeaders, identityHeaders, partHeaders } from './headers.js';
import type { Locator } from './locator.js';
import { type ByteRange, parseByteRange } from './range.js';
import type { ResumeGuard } from './resumes.js';
import { send, type SendTools } from './send.js';

export interface DownloadParts extends ReaderParts, SendTools {
  locator: Locator;
  publicTurns: PublicTurns;
  resumes: ResumeGuard;
  shaper: Shaper;
  streams: Streams;
}

/** Evaluates the conditions in the order of RFC 9110, 13.2.2. */
function chooseBytes(exchange: Exchange, { blob }: Located): ByteRange | 'whole' | 'not modified' {
  const tag = contentTag(blob.sha256);
  const ifMatch = exchange.header('if-match');
  if (ifMatch !== undefined && !listsTag(ifMatch, tag, 'strong')) {
    throw new SluiceError('precondition_failed', 'If-Match does not hold: the file has other bytes now.');
  }
  const ifNoneMatch = exchange.header('if-none-match');
  if (ifNoneMatch !== undefined && listsTag(ifNoneMatch, tag, 'weak')) return 'not modified';
  if (exchange.req.method === 'HEAD' || (exchange.header('if-range') ?? tag) !== tag) return 'whole';

  const range = parseByteRange(exchange.header('range'), blob.size);
  if (range !== 'unsatisfiable') return range;
  const message = `The range lies outside the file, which has ${blob.size} bytes.`;
  throw new SluiceError('range_not_satisfiable', message, { details: { size: String(blob.size) } });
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

export async function download(
  gateway: DownloadParts,
  exchange: Exchange,
  repository: string,
  selector: Selector,
): Promise<void> {
  const { credential } = exchange;
  // Neither holds a space, and together they are the whole question.
  const key = `${credential} ${exchange.req.url ?? ''}`;
  const located = await gateway.locator.locate({ credential, repository, selector }, key);
  const { artifact, blob, pass } = located;
  exchange.principal = pass.principal;
  exchange.artifactId = artifact.id;
  const checking = gateway.resumes.check(exchange, selector, located);
  const track = checking && (await checking);
  if (exchange.gone) throw new ClientGone();

  const choice = chooseBytes(exchange, located);
  if (choice === 'not modified') {
    exchange.writeHead(304, identityHeaders(artifact));
    exchange.res.end();
    return;
  }

  const range = choice === 'whole' ? { start: 0, end: blob.size } : choice;
  const begin = (): void => {
    if (choice === 'whole') exchange.writeHead(200, fileHeaders(artifact));
    else exchange.writeHead(206, partHeaders(artifact, choice));
  };

  if (exchange.req.method === 'HEAD') {
    begin();
    exchange.res.end();
    return;
  }

  const object = artifact.kind === 'asset' ? artifact.path : formatIdentity(artifact);
  const facts = {
    pass,
    repository,
    object,
    size: blob.size,
    artifactId: artifact.id,
    blobId: blob.id,
    inspecting: artifact.status === 'quarantined',
  };
  const stream = new Stream(gateway.shaper, exchange, { direction: 'download', ...facts });
  const source = openBlob(gateway, blob, {
    principalId: pass.principalId,
    end: range.end,
    waitFor: (recheck) => waitForRecheck(exchange, recheck),
  });
  const sendBytes = (): Promise<void> => send(stream, source, range, gateway, begin);
  const work = track ? () => track(range, sendBytes) : sendBytes;
  if (pass.class !== 'public') return gateway.streams.run(stream, work);
  await gateway.streams.run(stream, () =>
    gateway.publicTurns.share(exchange.address, (portion) => {
      stream.flow.portion = portion;
      return work();
    }),
  );
}
