import { type Action, type Artifact, type Repository, SluiceClient, SluiceHttpError } from 'sluice-store';
import { covers, objectOf, type Scope } from '../../shared/api/grant-scope.js';
import { ANONYMOUS } from '../../shared/credentials.js';
import { Observable } from './store.js';

/** In sessionStorage, so that it outlives a reload and not the tab. */
const TOKEN = 'sluice.token';
const HOW = 'sluice.how';

/** Sluice may be under a path, and the console is one folder below that. */
const BASE_URL = new URL('..', location.href);

export const client = new SluiceClient(BASE_URL, () => sessionStorage.getItem(TOKEN) ?? '', { maxRetries: 100 });
export const { api } = client;

export type User = Pick<Awaited<ReturnType<typeof api.getCaller>>, 'name' | 'admin' | 'effectiveGrants'>;

/** Someone who has not signed in. The server shows them only what is public. */
const VISITOR: User = {
  name: ANONYMOUS,
  admin: false,
  effectiveGrants: [{ repository: '*', actions: ['list', 'read'] }],
};

export const session = new Observable<{ user?: User; error?: unknown; isLoading?: true }>({ isLoading: true });

let firstUser: string | undefined;

/** When a sign-in has lapsed, the page still holds that user's transfers and dialogs. */
function enter(user: User): void {
  if ((firstUser ??= user.name) === user.name) session.set({ user });
  else location.reload();
}

export async function signIn(token: string): Promise<void> {
  const user = await new SluiceClient(BASE_URL, () => token).api.getCaller();
  sessionStorage.setItem(TOKEN, token);
  enter(user);
}

/** Grants may change while the user is signed in. */
export async function refreshUser(): Promise<void> {
  if (isVisitor()) return;
  const now = await api.getCaller();
  const rightsOf = (of?: User): string => JSON.stringify([of?.admin, of?.effectiveGrants]);
  if (now.name === session.value.user?.name && rightsOf(now) !== rightsOf(session.value.user))
    session.set({ user: now });
}

export function hasPublicRepository(): Promise<boolean> {
  return new SluiceClient(BASE_URL, () => undefined).api.listRepositories({ limit: 1 }).then(
    ({ items }) => items.length > 0,
    () => false,
  );
}

export function browseAsVisitor(): void {
  sessionStorage.removeItem(TOKEN);
  enter(VISITOR);
}

export function isVisitor(): boolean {
  return session.value.user === VISITOR;
}

export function askToSignIn(): void {
  session.set({});
}

/** With `mayVisit`, the page that is wanted may be public. */
export async function restoreSession(mayVisit: boolean): Promise<void> {
  const token = sessionStorage.getItem(TOKEN);
  if (token !== null) await signIn(token).catch((error: unknown) => session.set({ error }));
  else if (mayVisit && (await hasPublicRepository())) browseAsVisitor();
  else askToSignIn();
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

export function needsSignIn(error: unknown): boolean {
  return error instanceof SluiceHttpError && error.status === 401;
}

export function leaveIfSignedOut(error: unknown): void {
  if (needsSignIn(error) && session.value.user && !isVisitor()) session.set({ error });
}

export function user(): User {
  if (!session.value.user) throw new Error('Nobody is signed in.');
  return session.value.user;
}

/** Tells apart what the browser keeps for this user of this installation. It holds while a sign-in has lapsed. */
export function storageName(what: string): string {
  return `sluice.${what} ${BASE_URL.pathname} ${firstUser ?? ''}`;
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

/** A quarantined artifact is served only by its id, to those who may lift the quarantine. */
export function mayDownload(artifact: Artifact): boolean {
  return mayOn('read', artifact) && (artifact.status !== 'quarantined' || mayOn('promote', artifact));
}
