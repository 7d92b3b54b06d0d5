import { getSystemErrorMap } from 'node:util';
import { SluiceClientError, SluiceHttpError, SluiceIntegrityError, SluiceNetworkError } from '../sdk/errors.js';
import { isTemporary } from '../sdk/retry-rules.js';
import { codeOf, messageOf, SluiceError } from '../shared/errors.js';

export const EXIT = {
  done: 0,
  other: 1,
  usage: 2,
  notFound: 3,
  notAuthorised: 4,
  conflict: 5,
  integrity: 6,
  temporary: 7,
  interrupted: 130,
} as const;

/** The exit code for each error code of the API, the SDK, the system and this command. */
const EXIT_FOR_CODE = {
  invalid_input: EXIT.usage,
  invalid_argument: EXIT.usage,
  not_found: EXIT.notFound,
  not_installed: EXIT.notFound,
  ENOENT: EXIT.notFound,
  unauthorized: EXIT.notAuthorised,
  forbidden: EXIT.notAuthorised,
  quarantined: EXIT.notAuthorised,
  conflict: EXIT.conflict,
  file_exists: EXIT.conflict,
  not_a_file: EXIT.conflict,
  file_locked: EXIT.conflict,
  folder_in_use: EXIT.conflict,
  EEXIST: EXIT.conflict,
  integrity_mismatch: EXIT.integrity,
  invalid_package: EXIT.integrity,
  size_mismatch: EXIT.integrity,
  file_changed: EXIT.integrity,
  drifted: EXIT.integrity,
  timeout: EXIT.temporary,
  interrupted: EXIT.interrupted,
  declined: EXIT.other,
  unusable_name: EXIT.other,
  service_failed: EXIT.other,
} as const;
const exitForCode = new Map<string, number>(Object.entries(EXIT_FOR_CODE));

/** A failure that the command itself finds. */
export class CliError extends Error {
  override readonly name = 'CliError';

  constructor(
    readonly code: keyof typeof EXIT_FOR_CODE,
    message: string,
  ) {
    super(message);
  }
}

export function usageError(message: string): CliError {
  return new CliError('invalid_input', message);
}

export function exitCodeOf(error: unknown): number {
  if (isTemporary(error)) return EXIT.temporary;
  if (error instanceof SluiceIntegrityError) return EXIT.integrity;
  if (error instanceof SluiceHttpError) {
    if (error.reason === 'blob_damaged') return EXIT.integrity;
    if (error.status === 401 || error.status === 403) return EXIT.notAuthorised;
  }
  return exitForCode.get(codeOf(error) ?? '') ?? EXIT.other;
}

/** Whether every later file would only fail in the same way. */
export function isGeneral(error: unknown): boolean {
  if (isTemporary(error) || error instanceof SluiceNetworkError || codeOf(error) === 'ENOSPC') return true;
  return (
    error instanceof SluiceHttpError &&
    (error.status === 401 || ['repository_not_found', 'read_only'].includes(error.reason ?? ''))
  );
}

/** An error in the API's own shape. */
export interface ErrorReport {
  code: string;
  message: string;
  reason?: string | undefined;
  requestId?: string | undefined;
  details?: unknown;
}

/** "out/a: no such file or directory", without the name of the call that failed. */
function systemMessage(error: unknown): string | undefined {
  if (!(error instanceof Error && 'errno' in error && typeof error.errno === 'number')) return undefined;
  const [, description] = getSystemErrorMap().get(error.errno) ?? [];
  if (!description || !('path' in error) || typeof error.path !== 'string') return undefined;
  return `${error.path}: ${description}.`;
}

/** The server's advice is for HTTP. */
function commandMessage({ reason, message }: SluiceHttpError): string {
  if (reason === 'served') return `${message} To force it, add --force.`;
  if (reason !== 'credential_missing') return message;
  return 'A server is named, but no key for it, and this is not public. Set SLUICE_TOKEN or SLUICE_TOKEN_FILE, or run "sluice login".';
}

export function failureOf(error: unknown): ErrorReport {
  const code = codeOf(error) ?? 'error';
  const message = systemMessage(error) ?? messageOf(error);
  if (error instanceof SluiceHttpError) {
    return {
      code,
      message: commandMessage(error),
      reason: error.reason,
      requestId: error.requestId,
      details: error.details,
    };
  }
  if (error instanceof SluiceError) return { code, message, reason: error.reason, details: error.details };
  if (error instanceof SluiceIntegrityError) return { code: 'integrity_mismatch', message, reason: code };
  if (error instanceof SluiceNetworkError) return { code: 'network', message, reason: code };
  if (error instanceof SluiceClientError && code === 'file_exists') {
    return { code, message: `${message} Add --force to replace it.` };
  }
  return { code, message };
}
