import { SluiceError } from './errors.js';

/** The built-in principal of requests without a credential. */
export const ANONYMOUS = 'anonymous';
/** Stands for the credential of such a request. No header or query can carry it. */
export const NO_CREDENTIAL = '';

export function credentialMissing(): SluiceError {
  return new SluiceError(
    'credential_missing',
    'This is not public. Send an API key or a transfer token in the header "Authorization: Bearer KEY".',
  );
}

/** A transfer token is a JWT. No API key has this shape. */
export function isTransferToken(credential: string): boolean {
  return /^eyJ[\w-]+\.[\w-]+\.[\w-]+$/.test(credential);
}

/** A URL ends up in logs and histories, so only a transfer token, which is narrow and brief, may travel in one. */
export function credentialOf(authorization: string | undefined, queryToken: string | string[] | undefined): string {
  if (authorization !== undefined) {
    const credential = /^bearer +([!-~]{1,8192})\s*$/i.exec(authorization)?.[1];
    if (credential !== undefined) return credential;
    throw new SluiceError('credential_invalid', 'The Authorization header must read "Bearer KEY".');
  }
  if (queryToken === undefined) return NO_CREDENTIAL;
  if (typeof queryToken === 'string' && isTransferToken(queryToken)) return queryToken;
  throw new SluiceError(
    'credential_invalid',
    'Only a transfer token is accepted as ?token=. Send an API key in the Authorization header.',
  );
}

export function tooLargeForToken(maxSize: number): SluiceError {
  return new SluiceError('too_large', `This token uploads at most ${maxSize} bytes.`, {
    details: { maxSize: String(maxSize) },
  });
}
