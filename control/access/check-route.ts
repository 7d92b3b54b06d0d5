import { checkCredentials } from '../../shared/internal/credentials.js';
import { answer, internal, type InternalRoute } from '../http/internal.js';
import { authenticateAll } from './callers.js';

export const checkRoute: InternalRoute = internal(checkCredentials, async (credentials, { reads }) => {
  const callerOf = await authenticateAll(reads, credentials);
  const check = (credential: string): Promise<true> => {
    callerOf(credential);
    return Promise.resolve(true);
  };
  return Promise.all(credentials.map((credential) => answer(() => check(credential))));
});
