import { codeOf, messageOf } from '../shared/errors.js';
import { SettingsError } from '../shared/node/variables.js';

/** Explains a failure to connect or to migrate. The URL is never shown, since it may hold a password. */
export function databaseProblem(error: unknown): Error {
  if (error instanceof SettingsError) return error;
  // A host name with several addresses fails with a code and no message.
  const cause = messageOf(error) || String(codeOf(error));
  return new Error(`Cannot open the database: ${cause}. Check SLUICE_DATABASE_URL, and that its server runs.`, {
    cause: error,
  });
}
