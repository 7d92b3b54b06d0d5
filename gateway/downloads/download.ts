import { damaged, isDamage, SluiceError } from '../../shared/errors.js';
import { contentTag, listsTag } from '../../shared/etags.js';
import { suspectBlob } from '../../shared/internal/jobs.js';
import type { Located, Selector } from '../../shared/internal/lookup.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { type Gateway, WRITE_DEADLINE_MS } from '../gateway.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import { SMALL_BLOB_BYTES } from '../store/blobs.js';
import { Stream } from '../streams/stream.js';
import { isIntact } from '../uploads/publication.js';
import { fileHeaders, identityHeaders, partHeaders } from './headers.js';
import { type ByteRange, parseByteRange } from './range.js';
import { send, sendCached } from './send.js';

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

async function sendBlob(
  gateway: Gateway,
  stream: Stream,
  { blob, verifyOnRead }: Located,
  range: ByteRange,
  begin: () => void,
): Promise<void> {
  if (blob.size <= SMALL_BLOB_BYTES) return sendCached(stream, () => gateway.blobs.small(blob), range, gateway, begin);
  const reader = await gateway.blobs.open(blob);
  if (!verifyOnRead || range.end - range.start < blob.size)
    return send(stream, reader, range, gateway, begin).finally(() => reader.close());

  const ended = new AbortController();
  const verdict = isIntact(gateway, blob, { signal: ended.signal, unshaped: true });
  verdict.catch(() => undefined);
  try {
    await send(stream, reader, range, gateway, begin, async () => {
      if (!(await verdict)) throw damaged('they no longer have their SHA-256');
    });
  } finally {
    ended.abort();
    await reader.close();
  }
}

export async function download(
  gateway: Gateway,
  exchange: Exchange,
  repository: string,
  selector: Selector,
): Promise<void> {
  const credential = exchange.requireCredential();
  // Neither holds a space, and together they are the whole question.
  const key = `${credential} ${exchange.req.url ?? ''}`;
  const located = await gateway.locator.locate({ credential, repository, selector }, key);
  const { artifact, blob, pass } = located;
  exchange.principal = pass.principal;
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
  try {
    await gateway.streams.run(stream, () => sendBlob(gateway, stream, located, range, begin));
  } catch (error) {
    if (isDamage(error)) {
      // If control cannot be told, the next download or the scrub tells it.
      gateway.control.call(suspectBlob, { id: blob.id }, WRITE_DEADLINE_MS).catch(() => undefined);
    }
    throw error;
  }
}
