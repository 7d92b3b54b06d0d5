import { SluiceError } from '../../shared/errors.js';
import { contentTag, listsTag } from '../../shared/etags.js';
import type { Located, Selector } from '../../shared/internal/lookup.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import type { Gateway } from '../gateway.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import { SMALL_BLOB_BYTES } from '../store/blobs.js';
import { Stream } from '../streams/stream.js';
import { fileHeaders, identityHeaders } from './headers.js';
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

export async function download(
  gateway: Gateway,
  exchange: Exchange,
  repository: string,
  selector: Selector,
): Promise<void> {
  const located = await gateway.locator.locate({ credential: exchange.requireCredential(), repository, selector });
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
    const headers = fileHeaders(artifact);
    headers['Content-Length'] = range.end - range.start;
    if (choice !== 'whole') headers['Content-Range'] = `bytes ${range.start}-${range.end - 1}/${blob.size}`;
    exchange.writeHead(choice === 'whole' ? 200 : 206, headers);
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
  await gateway.streams.run(stream, async () => {
    if (blob.size <= SMALL_BLOB_BYTES) {
      await sendCached(stream, () => gateway.blobs.small(blob), range, gateway, begin);
    } else {
      const reader = await gateway.blobs.open(blob);
      await send(stream, reader, range, gateway, begin).finally(() => reader.close());
    }
  });
}
