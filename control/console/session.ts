import { type Action, type Artifact, type Repository, SluiceClient, SluiceHttpError } from 'sluice-store';
import { covers, objectOf, type Scope } from '../../shared/api/grant-scope.js';
import { Observable } from './store.js';

/** In sessionStorage, so that it outlives a reload and not the tab. */
const TOKEN = 'sluice.token';
const HOW = 'sluice.how';

/** Sluice may be under a path, and the console is one folder below that. */
const BASE_URL = new URL('..', location.href);

export const client = new SluiceClient(BASE_URL, () => sessionStorage.getItem(TOKEN) ?? '', { maxRetries: 100 });
export const { api } = client;

export type User = Awaited<ReturnType<typeof api.getCaller>>;

export const session = new Observable<{ user?: User; error?: unknown; isLoading?: true }>({ isLoading: true });

let firstUser: string | undefined;

export async function signIn(token: string): Promise<void> {
  const user = await new SluiceClient(BASE_URL, () => token).api.getCaller();
  sessionStorage.setItem(TOKEN, token);
  // When a sign-in has lapsed, the page still holds that user's transfers and dialogs.
  if ((firstUser ??= user.name) === user.name) session.set({ user });
  else location.reload();
}

/** Grants may change while the user is signed in. */
export async function refreshUser(): Promise<void> {
  const now = await api.getCaller();
  const rightsOf = (of?: User): string => JSON.stringify([of?.admin, of?.effectiveGrants]);
  if (now.name === session.value.user?.name && rightsOf(now) !== rightsOf(session.value.user))
    session.set({ user: now });
}

export async function restoreSession(): Promise<void> {
  const token = sessionStorage.getItem(TOKEN);
  if (token === null) session.set({});
  else await signIn(token).catch((error: unknown) => session.set({ error }));
}

/** The reload leaves nothing of this user in memory. */
function forgetSession(): void {
  sessionStorage.removeItem(TOKEN);
  location.reload();
}

export async function signOut(): Promise<void> {
  // An API key has no sign-in to end, and a server that is down must not keep the user here.
  await api.logOut({}, { signal: AbortSignal.timeout(3000) }).catch(() => undefined);
  forgetSession();
}

export function leaveIfSignedOut(error: unknown): void {
  if (error instanceof SluiceHttpError && error.status === 401) session.set({ error });
}

export function user(): User {
  if (!session.value.user) throw new Error('Nobody is signed in.');
  return session.value.user;
}

export function noteHowSignedIn(how: 'key' | 'password' | 'sso'): void {
  sessionStorage.setItem(HOW, how);
}

export function mayChangeKeys(): boolean {
  return user().admin || sessionStorage.getItem(HOW) === 'password';
}

const CHANGES: readonly Action[] = ['upload', 'overwrite', 'delete', 'annotate'];
let readOnly = new Set<string>();

/** Also tells `may` which are read-only. */
export async function loadRepositories(): Promise<Repository[]> {
  const all: Repository[] = [];
  for await (const repository of client.all.listRepositories()) all.push(repository);
  readOnly = new Set(all.filter((repository) => repository.readOnly).map(({ name }) => name));
  return all;
}

export function isReadOnly(repository: string): boolean {
  return readOnly.has(repository);
}

/** Only decides what is offered. The server checks again. */
export function may(action: Action, repository: string, scope: Scope = 'anywhere'): boolean {
  if (isReadOnly(repository) && CHANGES.includes(action)) return false;
  const { admin, effectiveGrants: grants } = user();
  return (
    admin ||
    grants.some(
      (grant) =>
        [repository, '*'].includes(grant.repository) &&
        grant.actions.includes(action) &&
        covers(grant.pathPrefix ?? null, scope),
    )
  );
}

export function mayOn(action: Action, artifact: Artifact): boolean {
  return may(action, artifact.repository, objectOf(artifact));
}
