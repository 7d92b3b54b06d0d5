/** Every error that the API can answer: its reason, then its code, its HTTP status and its meaning for the manual. */
export const ERRORS = {
  invalid_request: ['invalid_input', 400, 'A parameter, header or field is missing, unknown or wrong.'],
  invalid_json: ['invalid_input', 400, 'The body is not valid JSON in UTF-8.'],
  invalid_path: ['invalid_input', 400, 'The path breaks the rules for asset paths.'],
  invalid_cursor: ['invalid_input', 400, 'The cursor does not come from this listing.'],
  metadata_invalid: ['invalid_input', 400, "The metadata does not meet the repository's schema."],
  schema_invalid: ['invalid_input', 400, 'The JSON Schema is invalid, too large or too costly.'],
  target_refused: ['invalid_input', 400, 'Sluice may not connect to this address.'],
  too_many: ['invalid_input', 400, 'The request would exceed a limit on a number of items.'],
  search_too_broad: ['invalid_input', 400, 'The search took too long, and needs more filters.'],
  stage_unknown: ['invalid_input', 400, 'The repository declares its stages, and this is not one of them.'],
  part_out_of_range: ['invalid_input', 400, 'The upload session has no part with this index.'],
  method_not_allowed: ['invalid_input', 405, 'The route does not take this method.'],
  upload_stalled: ['invalid_input', 408, 'The body stopped arriving, or arrived too slowly.'],
  length_required: ['invalid_input', 411, 'The body has no Content-Length and is not chunked.'],
  too_large: ['invalid_input', 413, 'The body or the headers exceed a size limit.'],
  unsupported_media_type: ['invalid_input', 415, 'The body has the wrong content type or encoding.'],
  range_not_satisfiable: ['invalid_input', 416, 'The range lies outside the file.'],

  credential_missing: ['unauthorized', 401, 'The request has no key or token.'],
  credential_invalid: ['unauthorized', 401, 'The key, token or password is wrong or revoked.'],
  cluster_secret_invalid: ['unauthorized', 401, 'The gateway and control have different cluster secrets.'],
  token_expired: ['unauthorized', 401, 'The key or token has expired.'],
  permission_missing: ['forbidden', 403, 'The caller lacks a right that this request needs.'],
  quarantined: ['forbidden', 403, 'The artifact is quarantined.'],

  route_not_found: ['not_found', 404, 'There is no such route.'],
  repository_not_found: ['not_found', 404, 'The repository does not exist, or the caller has no right in it.'],
  artifact_not_found: ['not_found', 404, 'No artifact that the caller may see matches.'],
  principal_not_found: ['not_found', 404, 'There is no such principal.'],
  group_not_found: ['not_found', 404, 'There is no such group.'],
  provider_not_found: ['not_found', 404, 'There is no such provider of single sign-on.'],
  key_not_found: ['not_found', 404, 'The caller may change no key with this id.'],
  upload_not_found: ['not_found', 404, 'The caller has no such upload session.'],
  transfer_not_found: ['not_found', 404, 'The caller has no such transfer.'],
  search_not_found: ['not_found', 404, 'The caller has no such saved search.'],
  collection_not_found: ['not_found', 404, 'The caller can see no such collection.'],
  issuer_not_found: ['not_found', 404, 'There is no such OIDC issuer.'],
  site_not_found: ['not_found', 404, 'There is no such site.'],
  webhook_not_found: ['not_found', 404, 'There is no such webhook.'],
  entry_not_found: ['not_found', 404, 'The package has no such file.'],
  no_chunk_index: ['not_found', 404, 'The artifact has no chunk index, so it must be downloaded whole.'],
  job_not_found: ['not_found', 404, 'The caller has no such job.'],

  name_taken: ['conflict', 409, 'The name or path is already in use.'],
  version_exists: ['conflict', 409, 'This package version has, or once had, other bytes.'],
  repository_not_empty: ['conflict', 409, 'The repository still holds live or uncollected artifacts.'],
  read_only: ['conflict', 409, 'The repository is read-only.'],
  not_scratch: ['conflict', 409, 'Only a scratch repository can be purged.'],
  last_admin: ['conflict', 409, 'The change would leave no admin who can sign in.'],
  idempotency_mismatch: ['conflict', 409, 'The Idempotency-Key was used for another request.'],
  part_mismatch: ['conflict', 409, 'This part was already accepted with other bytes.'],
  parts_incomplete: ['conflict', 409, 'Some parts of the upload are missing.'],
  upload_ended: ['conflict', 409, 'The upload session is no longer open.'],
  transfer_ended: ['conflict', 409, 'The transfer has already ended.'],
  transfer_cancelled: ['conflict', 409, 'An admin cancelled this request.'],
  not_admitted: ['conflict', 409, 'The transfer has no slot yet, and so no token.'],
  token_spent: ['conflict', 409, 'The upload token has already published other bytes.'],
  referenced: ['conflict', 409, 'A reference protects the artifact.'],
  deprecated: ['conflict', 409, 'A deprecated version cannot be staged.'],
  served: ['conflict', 409, 'A stage serves this version, and the change was not forced.'],
  gate_failed: ['conflict', 409, 'The version or the caller lacks something that the stage requires.'],
  group_in_use: ['conflict', 409, 'A gate or a provider of single sign-on names the group.'],
  already_rotated: ['conflict', 409, 'The key has been rotated before, and cannot rotate itself again.'],
  no_rollout: ['conflict', 409, 'The stage has no rollout to halt.'],
  nothing_earlier: ['conflict', 409, 'The stage has no earlier version to roll back to.'],
  not_retryable: ['conflict', 409, 'The job or webhook has nothing that can be retried or skipped.'],
  job_conflict: ['conflict', 409, 'An unfinished job is moving, deleting or undeleting some of the same files.'],
  job_cancelled: ['conflict', 409, 'The job that carried out this request was cancelled part of the way.'],
  not_cancellable: ['conflict', 409, 'The job has succeeded, or is of a kind that cannot be cancelled.'],
  paused: ['conflict', 409, 'Backups have been paused since a restore.'],
  precondition_failed: ['conflict', 412, 'A condition such as If-Match failed, or a resumed file has changed.'],
  cursor_expired: ['gone', 410, 'The change feed cannot continue from this cursor.'],

  sha256_mismatch: ['integrity_mismatch', 422, 'The bytes do not have the declared SHA-256.'],
  checksum_mismatch: ['integrity_mismatch', 422, 'The bytes do not match another declared checksum.'],
  size_mismatch: ['integrity_mismatch', 422, 'The bytes do not have the declared size.'],

  not_a_zip: ['invalid_package', 422, 'The file is not a whole, valid ZIP archive.'],
  manifest_missing: ['invalid_package', 422, 'The archive has no upack.json at its root.'],
  manifest_invalid: ['invalid_package', 422, 'The manifest is unreadable or has an invalid field.'],
  identity_mismatch: ['invalid_package', 422, "The manifest names another package than the upload's target."],
  unsafe_path: ['invalid_package', 422, 'An entry or a symlink could lead outside the package.'],
  ambiguous_entry: ['invalid_package', 422, 'Different tools would unpack the archive differently.'],
  entry_corrupt: ['invalid_package', 422, 'An entry does not match its size or CRC.'],
  unsupported_method: ['invalid_package', 422, 'An entry is neither stored nor deflated, so Sluice cannot unpack it.'],
  encrypted: ['invalid_package', 422, 'An entry is encrypted.'],
  limit_exceeded: ['invalid_package', 422, 'The package exceeds a limit on archives.'],

  too_many_failures: ['rate_limited', 429, 'Too many requests from this address had no valid credential.'],
  too_many_sign_ins: ['rate_limited', 429, 'Too many sign-ins from this address have failed.'],
  no_slot: ['busy', 503, 'No upload or download slot came free in time.'],
  queue_full: ['busy', 503, 'The queue for slots is full.'],
  transfer_paused: ['busy', 503, "The token's transfer is paused, or back in the queue."],
  index_pending: ['busy', 503, "The artifact's index is still being built."],
  overloaded: ['busy', 503, 'The server has too much work waiting.'],
  control_unavailable: ['unavailable', 503, 'The gateway cannot reach control.'],
  origin_unreachable: ['unavailable', 503, "A site's gateway cannot reach the main site, or gets wrong bytes from it."],
  site_refused: ['unavailable', 503, "The main site refuses this site's key."],
  database_unavailable: ['unavailable', 503, 'The database did not answer, so a write may have happened.'],
  database_behind: ['unavailable', 503, 'The database lacks changes that Sluice has acknowledged.'],
  standby_missing: ['unavailable', 503, 'Writes need a synchronous standby, and none is attached.'],
  store_unavailable: ['unavailable', 503, 'The gateway cannot use the store.'],
  store_read_only: ['unavailable', 503, 'The store refuses writes.'],
  shutting_down: ['unavailable', 503, 'This server process is stopping.'],
  issuer_unavailable: ['unavailable', 503, 'The OIDC issuer could not be reached, or gave an unusable answer.'],
  job_lost: ['unavailable', 503, "The job's worker stopped, or lost its lease."],
  write_expired: ['unavailable', 503, 'The upload was given up during an outage of control.'],

  unexpected: ['internal', 500, 'Sluice failed, and its log has the cause under the request id.'],
  blob_damaged: ['internal', 500, "The artifact's stored bytes are damaged."],
  store_failed: ['internal', 500, 'The store failed to read or write the bytes.'],

  quota: ['capacity_exceeded', 507, 'The quota of the repository or the principal is full.'],
  storage_full: ['capacity_exceeded', 507, 'The store or the database has no room left.'],
} as const;

export type Reason = keyof typeof ERRORS;
export type ErrorCode = (typeof ERRORS)[Reason][0];
export type Details = Record<string, unknown>;

/** A `SluiceError` as plain data, to cross a thread, a process or a table row. */
export interface Failure {
  reason: Reason;
  message: string;
  details?: Details | undefined;
}

export function isReason(value: unknown): value is Reason {
  return typeof value === 'string' && Object.hasOwn(ERRORS, value);
}

/** An error for the caller's eyes. Its message names the cause and what to do, and holds no secret or storage path. */
export class SluiceError extends Error {
  override readonly name = 'SluiceError';
  readonly code: ErrorCode;
  readonly status: number;
  readonly details: Details | undefined;

  constructor(
    readonly reason: Reason,
    message: string,
    options: { details?: Details | undefined; cause?: unknown } = {},
  ) {
    super(message, options);
    [this.code, this.status] = ERRORS[reason];
    this.details = options.details;
  }

  static fromFailure({ reason, message, details }: Failure): SluiceError {
    return new SluiceError(reason, message, { details });
  }

  /** Keeps a `SluiceError`, and hides anything else behind a message that is safe to show. */
  static from(error: unknown): SluiceError {
    if (error instanceof SluiceError) return error;
    const message = 'Sluice failed unexpectedly. An admin can find the cause in the log under this request id.';
    return new SluiceError('unexpected', message, { cause: error });
  }

  toFailure(): Failure {
    return { reason: this.reason, message: this.message, details: this.details };
  }
}

/** The `code` of a system or library error, such as `ENOENT`. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}

/** The code with which TLS has refused a server's certificate, in this error or among its causes. */
export function certificateFaultOf(error: unknown): string | undefined {
  const code = codeOf(error);
  if (code !== undefined && /CERT|UNABLE_TO_VERIFY/.test(code)) return code;
  return error instanceof Error ? certificateFaultOf(error.cause) : undefined;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function damaged(problem: string, cause?: unknown): SluiceError {
  const message = `The stored bytes of this artifact are damaged: ${problem}. Uploading the same bytes, under any name, repairs it.`;
  return new SluiceError('blob_damaged', message, { cause });
}

export function outcomeUnknown(cause?: unknown): SluiceError {
  const message = 'The database is not answering, so the outcome is unknown. Try again shortly.';
  return new SluiceError('database_unavailable', message, { cause });
}

/** A copy that the disk cannot read is as good as damaged. */
export function isDamage(error: unknown): boolean {
  return error instanceof SluiceError && (error.reason === 'blob_damaged' || error.reason === 'store_failed');
}

/** Gives undefined when the file that `work` needs is not there. */
export async function unlessMissing<Value>(work: Promise<Value>): Promise<Value | undefined> {
  try {
    return await work;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}
