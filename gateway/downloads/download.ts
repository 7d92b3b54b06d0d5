import { SluiceError } from '../../shared/errors.js';
import { contentTag, listsTag } from '../../shared/etags.js';
import type { Located, Selector } from '../../shared/internal/lookup.js';
import type { Exchange } from '../http/exchange.js';
import { isModifiedAfter, isNotModified, lastModified } from './dates.js';
import { fileHeaders, fileName, identityHeaders, partHeaders } from './headers.js';
import { type ByteRange, outsideFile, parseByteRange } from './range.js';
import { type DownloadParts, locate, openLocated, sendBody } from './serve.js';

/** Evaluates the conditions in the order of RFC 9110, 13.2.2. */
function chooseBytes(exchange: Exchange, located: Located): ByteRange | 'whole' | 'not modified' {
  const { blob } = located;
  const tag = contentTag(blob.sha256);
  const ifMatch = exchange.header('if-match');
  if (ifMatch !== undefined && !listsTag(ifMatch, tag, 'strong')) {
    throw new SluiceError('precondition_failed', 'If-Match does not hold: the file has other bytes now.');
  }
  if (ifMatch === undefined && isModifiedAfter(located, exchange.header('if-unmodified-since')))
    throw new SluiceError('precondition_failed', 'If-Unmodified-Since does not hold: the file has changed since.');
  const ifNoneMatch = exchange.header('if-none-match');
  const isKnown =
    ifNoneMatch === undefined
      ? isNotModified(located, exchange.header('if-modified-since'))
      : listsTag(ifNoneMatch, tag, 'weak');
  if (isKnown) return 'not modified';
  if (exchange.req.method === 'HEAD' || (exchange.header('if-range') ?? tag) !== tag) return 'whole';

  const range = parseByteRange(exchange.header('range'), blob.size);
  if (range === 'unsatisfiable') throw outsideFile(blob.size);
  return range;
}

/** GNU's format marks a line whose name has escapes with a leading backslash. */
function answerChecksum(exchange: Exchange, { artifact }: Located, givenName: string): void {
  const name = givenName || fileName(artifact);
  const line = `${name.includes('\\') ? '\\' : ''}${artifact.sha256}  ${name.replaceAll('\\', '\\\\')}\n`;
  exchange.writeHead(200, {
    'Content-Type': 'text/plain; charset=utf-8',
    'Content-Length': Buffer.byteLength(line),
    'X-Content-Type-Options': 'nosniff',
    'Cache-Control': 'no-store',
    'X-Artifact-Id': artifact.id,
  });
  exchange.res.end(line);
}

/** Answers a request for an artifact's own bytes, or with `sha256sum` for their hash. */
export async function download(
  gateway: DownloadParts,
  exchange: Exchange,
  repository: string,
  selector: Selector,
  sha256sum: string | undefined,
): Promise<void> {
  const located = await locate(gateway, exchange, repository, selector);
  if (sha256sum !== undefined) {
    answerChecksum(exchange, located, sha256sum);
    return;
  }
  const { artifact, blob } = located;
  const checking = gateway.resumes.check(exchange, selector, located);
  const track = checking && (await checking);

  const choice = chooseBytes(exchange, located);
  if (choice === 'not modified') {
    exchange.writeHead(304, identityHeaders(artifact));
    exchange.res.end();
    return;
  }

  // Taken before any wait, after which the name may have moved on.
  const date = lastModified(located, exchange.header('if-modified-since'), Date.now());
  const range = choice === 'whole' ? { start: 0, end: blob.size } : choice;
  const begin = (): void => {
    if (choice === 'whole') exchange.writeHead(200, fileHeaders(artifact, date));
    else exchange.writeHead(206, partHeaders(artifact, date, choice));
  };
  const source = openLocated(gateway, exchange, located, range.end);
  return sendBody(gateway, exchange, located, { source, range, size: blob.size, begin, track });
}
