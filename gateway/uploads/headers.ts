import { SluiceError } from '../../shared/errors.js';

type Header = (name: string) => string | undefined;

function fromHex(value: string): string {
  if (/^[0-9a-f]{64}$/i.test(value)) return value.toLowerCase();
  throw new SluiceError('invalid_request', 'X-Checksum-Sha256 must be 64 hexadecimal digits and nothing else.');
}

/** RFC 9530. A digest that we cannot check is refused, since the client believes that its upload is protected. */
function fromDigestField(name: string, value: string): string {
  const base64 = /(?:^|,)\s*sha-256=:([A-Za-z0-9+/]{43})=?:\s*(?:[,;]|$)/i.exec(value)?.[1];
  if (base64 !== undefined) return Buffer.from(base64, 'base64').toString('hex');
  throw new SluiceError('invalid_request', `${name} must hold a SHA-256, in the form sha-256=:BASE64:`);
}

/** The older form of RFC 3230. */
function fromLegacyDigest(value: string): string | undefined {
  const base64 = /(?:^|,)\s*sha-256=([A-Za-z0-9+/]{43})/i.exec(value)?.[1];
  return base64 === undefined ? undefined : Buffer.from(base64, 'base64').toString('hex');
}

/** The SHA-256, in hex, that the client says its body has. */
export function declaredSha256(header: Header): string | undefined {
  const digests = new Set<string>();
  const hex = header('x-checksum-sha256');
  if (hex !== undefined) digests.add(fromHex(hex));
  for (const name of ['Content-Digest', 'Repr-Digest']) {
    const value = header(name.toLowerCase());
    if (value !== undefined) digests.add(fromDigestField(name, value));
  }
  const legacy = fromLegacyDigest(header('digest') ?? '');
  if (legacy !== undefined) digests.add(legacy);
  if (digests.size === 0 && (header('digest') ?? header('content-md5')) !== undefined) {
    throw new SluiceError('invalid_request', 'Sluice checks only SHA-256. Send it in X-Checksum-Sha256.');
  }
  if (digests.size > 1) throw new SluiceError('invalid_request', 'The checksum headers disagree. Send one.');
  return [...digests][0];
}

/** Refuses a body that is not the whole file as it is, because storing it would publish the wrong bytes. */
export function requirePlainBody(header: Header): void {
  if (header('content-range') !== undefined) {
    throw new SluiceError(
      'invalid_request',
      'A PUT cannot continue with Content-Range. Send the whole file, or use "sluice put".',
    );
  }
  if (
    !/^(identity)?$/i.test(header('content-encoding') ?? '') ||
    !/^(chunked)?$/i.test(header('transfer-encoding') ?? '')
  ) {
    throw new SluiceError('unsupported_media_type', 'Sluice stores a body as it is. Send it without an encoding.');
  }
  if (/^multipart\/form-data/i.test(header('content-type') ?? '')) {
    throw new SluiceError(
      'unsupported_media_type',
      'Send the file itself as the body, not a form: curl -T FILE, not -F.',
    );
  }
  if ((header('content-length') ?? header('transfer-encoding')) === undefined) {
    throw new SluiceError('length_required', 'Send the body with Content-Length, which may be 0, or chunked.');
  }
  if (!Number.isSafeInteger(Number(header('content-length') ?? 0))) {
    throw new SluiceError('too_large', 'Content-Length is larger than any file can be.');
  }
}

export function requireSha256(declared: string | undefined, actual: string): void {
  if (declared === undefined || declared === actual) return;
  const message = `The body's SHA-256 is ${actual}, not the declared ${declared}. Nothing was stored; send it again.`;
  throw new SluiceError('sha256_mismatch', message, { details: { expected: declared, actual } });
}
