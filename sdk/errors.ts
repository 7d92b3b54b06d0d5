import type { Problem } from '../shared/api/fields.js';
import type { SluiceError } from '../shared/errors.js';

/** The `code` of an answer that Sluice's API does not give, such as a proxy's page or a redirect. */
export const UNEXPECTED_RESPONSE = 'unexpected_response';

export interface HttpFailure {
  status: number;
  code: string;
  reason?: string | undefined;
  details?: Record<string, unknown> | undefined;
  requestId?: string | undefined;
  retryAfterMs?: number | undefined;
  serverMessage?: string | undefined;
}

/** The server, or something in front of it, refused a request or answered outside the API. */
export class SluiceHttpError extends Error {
  override readonly name = 'SluiceHttpError';
  readonly status: number;
  readonly code: string;
  readonly reason: string | undefined;
  readonly details: Record<string, unknown> | undefined;
  readonly requestId: string | undefined;
  readonly retryAfterMs: number | undefined;
  /** Set only when the answer was one of Sluice's own errors. */
  readonly serverMessage: string | undefined;

  constructor(message: string, failure: HttpFailure) {
    super(message);
    this.status = failure.status;
    this.code = failure.code;
    this.reason = failure.reason;
    this.details = failure.details;
    this.requestId = failure.requestId;
    this.retryAfterMs = failure.retryAfterMs;
    this.serverMessage = failure.serverMessage;
  }
}

/** An error that a session or a transfer reports, in the form that a request's own refusal has. */
export function refusal({ message, status, code, reason, details }: Problem | SluiceError): SluiceHttpError {
  return new SluiceHttpError(message, { status, code, reason, details, serverMessage: message });
}

export type NetworkErrorCode = 'connection_failed' | 'timeout' | 'untrusted_certificate';

/** No whole answer arrived. A write may or may not have taken place. */
export class SluiceNetworkError extends Error {
  override readonly name = 'SluiceNetworkError';

  constructor(
    readonly code: NetworkErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export type IntegrityErrorCode =
  'sha256_mismatch' | 'size_mismatch' | 'range_mismatch' | 'etag_mismatch' | 'unexpected_encoding';

/** The bytes that arrived, or the headers that describe them, are not the artifact's. */
export class SluiceIntegrityError extends Error {
  override readonly name = 'SluiceIntegrityError';

  constructor(
    readonly code: IntegrityErrorCode,
    message: string,
  ) {
    super(message);
  }
}

export type ClientErrorCode =
  | 'invalid_argument'
  | 'size_mismatch'
  | 'file_changed'
  | 'file_exists'
  | 'not_a_file'
  | 'file_locked'
  | 'folder_in_use'
  | 'no_space'
  | 'unusable_package'
  | 'not_installed'
  | 'drifted'
  | 'hook_failed';

/** The fault is on this side: an argument, a local file, or an install's own command. */
export class SluiceClientError extends Error {
  override readonly name = 'SluiceClientError';

  constructor(
    readonly code: ClientErrorCode,
    message: string,
  ) {
    super(message);
  }
}
