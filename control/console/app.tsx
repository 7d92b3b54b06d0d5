import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import { Audit } from './admin/audit.js';
import { Backups } from './admin/backups.js';
import { GroupPage, Groups } from './admin/groups.js';
import { ImportPage, Imports } from './admin/imports.js';
import { Limits } from './admin/limits.js';
import { Overview } from './admin/overview.js';
import { PrincipalPage, Principals } from './admin/principals.js';
import { SignInSettings } from './admin/sign-in-settings.js';
import { Sites } from './admin/sites.js';
import { Webhooks } from './admin/webhooks.js';
import { ArtifactPage } from './catalog/artifact.js';
import { CollectionPage, Collections } from './catalog/collections.js';
import { ContentsPage } from './catalog/contents.js';
import { PackagePage } from './catalog/package.js';
import { Repositories } from './catalog/repositories.js';
import { RepositoryPage } from './catalog/repository.js';
import { Search } from './catalog/search.js';
import { Monitor } from './monitor/monitor.js';
import { link, place } from './place.js';
import { ClientPage } from './releases/client.js';
import { StagePage } from './releases/stage.js';
import { askToSignIn, isVisitor, loadRepositories, refreshUser, session, signOut, type User } from './session.js';
import { noteChange } from './store.js';
import { discardDownloads } from './transfers/downloads.js';
import { allViews, isActive, own } from './transfers/queue.js';
import { Tray } from './transfers/tray.js';
import { ask, DialogHost } from './ui/dialog.js';
import { Page } from './ui/layout.js';
import { useLoad } from './ui/loading.js';
import { SignIn } from './ui/sign-in.js';

interface MenuSection {
  title: string;
  /** Who gets it. By default, all who are signed in. */
  audience?: 'admins' | 'everyone';
  /** The first is the one that the menu opens. */
  pages: Record<string, () => VNode>;
}

const SECTIONS: MenuSection[] = [
  { title: 'Overview', audience: 'admins', pages: { overview: Overview } },
  {
    title: 'Repositories',
    audience: 'everyone',
    pages: {
      repositories: Repositories,
      repository: RepositoryPage,
      package: PackagePage,
      stage: StagePage,
      artifact: ArtifactPage,
      contents: ContentsPage,
    },
  },
  { title: 'Search', audience: 'everyone', pages: { search: Search } },
  { title: 'Collections', pages: { collections: Collections, collection: CollectionPage } },
  { title: 'Monitor', audience: 'admins', pages: { monitor: Monitor } },
  { title: 'Sites', audience: 'admins', pages: { sites: Sites } },
  { title: 'Access', audience: 'admins', pages: { principals: Principals, principal: PrincipalPage } },
  { title: 'Groups', audience: 'admins', pages: { groups: Groups, group: GroupPage } },
  { title: 'Sign-in', audience: 'admins', pages: { 'sign-in': SignInSettings } },
  { title: 'Limits', audience: 'admins', pages: { limits: Limits } },
  { title: 'Webhooks', audience: 'admins', pages: { webhooks: Webhooks } },
  { title: 'Backups', audience: 'admins', pages: { backups: Backups } },
  { title: 'Imports', audience: 'admins', pages: { imports: Imports, import: ImportPage } },
  { title: 'Audit log', audience: 'admins', pages: { audit: Audit } },
  { title: 'Get the client', audience: 'everyone', pages: { client: ClientPage } },
  { title: 'My account', pages: { account: PrincipalPage } },
];

const RIGHTS_EVERY_MS = 5000;
const THEME = 'sluice.theme';
const THEMES = ['system', 'light', 'dark'];
document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? 'system';

function ThemeSwitch(): VNode {
  const [theme, setTheme] = useState(localStorage.getItem(THEME) ?? 'system');
  function next(): void {
    const chosen = THEMES[THEMES.indexOf(theme) + 1] ?? 'system';
    localStorage.setItem(THEME, (document.documentElement.dataset.theme = chosen));
    setTheme(chosen);
  }
  return (
    <button class="link" onClick={next}>
      Theme: {theme}
    </button>
  );
}

export function isPublicPage(): boolean {
  return SECTIONS.some(({ audience, pages }) => audience === 'everyone' && Object.hasOwn(pages, place.value.page));
}

function leave(): Promise<void> {
  for (const transfer of own.values()) transfer.pause();
  return discardDownloads().finally(signOut);
}

function askToLeave(): void {
  if (!allViews().some(isActive)) return void leave();
  ask({
    label: 'Sign out',
    danger: true,
    children: (
      <p>
        Transfers are under way. Downloads are dropped. Uploads go on when you sign in and choose their files again.
      </p>
    ),
    run: leave,
  });
}

function Nowhere(): VNode {
  return (
    <Page title="No such page">
      <p class="empty">This address leads nowhere, or to a page that your sign-in does not open.</p>
    </Page>
  );
}

function Shell({ signedIn }: { signedIn: User }): VNode {
  const { page: named, query } = place.use();
  const page = named || (signedIn.admin ? 'overview' : 'repositories');
  useLoad(loadRepositories);
  useLoad(refreshUser, { everyMs: RIGHTS_EVERY_MS });
  const main = useRef<HTMLElement>(null);
  const address = `${page}?${String(query)}`;
  // A keyboard or a screen reader goes on from the new page, as after a real navigation.
  useEffect(() => {
    document.querySelector('header [aria-current]')?.scrollIntoView({ block: 'nearest', inline: 'center' });
    scrollTo(0, 0);
    main.current?.focus({ preventScroll: true });
  }, [address]);
  const sections = SECTIONS.filter(
    ({ audience }) => audience === 'everyone' || (audience ? signedIn.admin : !isVisitor()),
  );
  const current = sections.find(({ pages }) => Object.hasOwn(pages, page));
  const Content = current?.pages[page] ?? Nowhere;
  return (
    <div class="shell">
      <header>
        <a class="brand" href={link('')}>
          Sluice
        </a>
        <nav aria-label="Sections">
          {sections.map((section) => (
            <a
              href={link(Object.keys(section.pages)[0] ?? '')}
              aria-current={section === current ? 'page' : undefined}
              onClick={section === current ? noteChange : undefined}
            >
              {section.title}
            </a>
          ))}
        </nav>
        <div class="user">
          {!isVisitor() && <strong>{signedIn.name}</strong>}
          <ThemeSwitch />
          <button class="link" onClick={isVisitor() ? askToSignIn : askToLeave}>
            {isVisitor() ? 'Sign in' : 'Sign out'}
          </button>
        </div>
      </header>
      <div class="content">
        <main ref={main} tabIndex={-1}>
          <Content key={`${address} ${JSON.stringify([signedIn.admin, signedIn.effectiveGrants])}`} />
        </main>
        <Tray />
      </div>
      <DialogHost />
    </div>
  );
}

export function App(): VNode {
  const { user, error, isLoading } = session.use();
  if (isLoading)
    return (
      <p class="loading" role="status">
        Loading…
      </p>
    );
  return user ? <Shell key={user.name} signedIn={user} /> : <SignIn error={error} />;
}
