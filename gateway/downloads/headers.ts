import type { OutgoingHttpHeaders } from 'node:http';
import type { Artifact } from '../../shared/api/catalog.js';
import { API } from '../../shared/api/fields.js';
import { contentTag } from '../../shared/etags.js';
import type { ByteRange } from './range.js';

/** A cache must ask again each time, since a name may move and a key be revoked. */
const ASK_AGAIN = 'private, no-cache, no-transform';

/** The URL whose bytes never change. */
export function contentUrl({ repository, id }: Artifact): string {
  return `${API}/repositories/${repository}/artifacts/${id}/content`;
}

export function fileName(artifact: Artifact): string {
  return artifact.kind === 'asset'
    ? artifact.path.slice(artifact.path.lastIndexOf('/') + 1)
    : `${artifact.name}-${artifact.version}.upack`;
}

/** RFC 6266: a name in plain ASCII for every client, and the exact one for those that read `filename*`. */
export function contentDisposition(name: string): string {
  const ascii = name.replace(/[^ -~]|["\\%;]/gu, '_');
  if (ascii === name) return `attachment; filename="${name}"`;
  const exact = encodeURIComponent(name).replace(
    /['()*]/g,
    (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`,
  );
  return `attachment; filename="${ascii}"; filename*=UTF-8''${exact}`;
}

/** What a 304 repeats. */
export function identityHeaders(artifact: Artifact): OutgoingHttpHeaders {
  const headers: OutgoingHttpHeaders = {
    ETag: contentTag(artifact.sha256),
    'Cache-Control': ASK_AGAIN,
    'Content-Location': contentUrl(artifact),
    'X-Artifact-Id': artifact.id,
  };
  if (artifact.kind === 'package') headers['X-Package-Version'] = artifact.version;
  return headers;
}

/** Those of any body of bytes. */
export function bodyHeaders(length: number | string): OutgoingHttpHeaders {
  return {
    'Cache-Control': ASK_AGAIN,
    'Content-Type': 'application/octet-stream',
    'X-Content-Type-Options': 'nosniff',
    'X-Accel-Buffering': 'no',
    'Content-Length': length,
  };
}

function describe(artifact: Artifact, date: string | undefined): OutgoingHttpHeaders {
  const digest = Buffer.from(artifact.sha256, 'hex').toString('base64');
  const headers = identityHeaders(artifact);
  if (date !== undefined) headers['Last-Modified'] = date;
  return Object.assign(headers, bodyHeaders(artifact.size), {
    'Content-Disposition': contentDisposition(fileName(artifact)),
    'Accept-Ranges': 'bytes',
    'X-Checksum-Sha256': artifact.sha256,
    'Repr-Digest': `sha-256=:${digest}:`,
    Digest: `SHA-256=${digest}`,
  });
}

let last: { artifact: Artifact; date: string | undefined; headers: OutgoingHttpHeaders } | undefined;

/** Those of the whole file. Merged questions get the same artifact, and are answered one after another. */
export function fileHeaders(artifact: Artifact, date: string | undefined): OutgoingHttpHeaders {
  if (last?.artifact !== artifact || last.date !== date) last = { artifact, date, headers: describe(artifact, date) };
  return last.headers;
}

export function partHeaders(
  artifact: Artifact,
  date: string | undefined,
  { start, end }: ByteRange,
): OutgoingHttpHeaders {
  const part = { 'Content-Length': end - start, 'Content-Range': `bytes ${start}-${end - 1}/${artifact.size}` };
  return Object.assign(describe(artifact, date), part);
}
