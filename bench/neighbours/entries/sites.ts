import { siteWanted, type WantedBucket } from '../../../shared/internal/sites.js';
import { MAX_PREFETCHED, MAX_SITE_LIST, MAX_SITES } from '../../../shared/limits.js';
import { allAtOnce, type Context, type Entry } from '../entry.js';
import { randomText, times, uniqueName } from '../samples.js';
import { files, FOLDER, newRepository, PACKAGE, publish } from '../states.js';

const SITES = [MAX_SITES - 1, 'sites'] as const;

function longestSettings(repository: string, index: number): { url: string; networks: string[]; prefetch: string[] } {
  return {
    url: 'https://site.invalid',
    networks: times(MAX_SITE_LIST, (each) => `10.${index}.${each}.0/24`),
    prefetch: times(MAX_SITE_LIST, () => `${repository}/${randomText(200)}`),
  };
}

async function newSites(
  { api, afterwards }: Context,
  count: number,
  settingsOf: (index: number) => object,
): Promise<string[]> {
  const secrets = [];
  for (let index = 0; index < count; index++) {
    const { name, secret } = await api.createSite({ body: { name: uniqueName('site'), ...settingsOf(index) } });
    afterwards(() => api.deleteSite({ name }));
    secrets.push(secret);
  }
  return secrets;
}

export const SITE_ENTRIES: Entry[] = [
  {
    operations: [
      'listSites',
      'createSite',
      'getSite',
      'updateSite',
      'rotateSiteKey',
      'revokeSiteKey',
      'deleteSite',
      'requestPrefetch',
      'getPrefetch',
    ],
    size: SITES,
    async prepare(context, size) {
      const { api } = context;
      const repository = await newRepository(context);
      const artifact = { repository, id: await publish(context, repository, { ...PACKAGE, version: '1.0.0' }) };
      await newSites(context, size, (index) => longestSettings(repository, index));
      return async () => {
        const site = await api.createSite({ body: { name: uniqueName('site') } });
        const name = { name: site.name };
        await api.updateSite({ ...name, body: longestSettings(repository, MAX_SITES) });
        await api.rotateSiteKey(name);
        await api.requestPrefetch(artifact);
        const [{ sites }, { items }] = [await api.getPrefetch(artifact), await api.listSites({ limit: MAX_SITES })];
        await api.revokeSiteKey(name);
        const { state } = await api.getSite(name);
        await api.deleteSite(name);
        return state === 'revoked' && sites.length > size && items.length > 0;
      };
    },
  },
  {
    operations: ['createSite'],
    scenario: { name: 'site-lists', title: 'Has 10 sites ask at once for their lists of 10,000 files to prefetch' },
    size: [MAX_PREFETCHED, 'files'],
    async prepare(context, size) {
      const { repository } = await files.get(context, size);
      const secrets = await newSites(context, 10, () => ({ prefetch: [`${repository}/${FOLDER}`] }));
      return () =>
        allAtOnce(secrets.length, async (index) => {
          const headers = { authorization: `Bearer ${secrets[index]}` };
          const known: (WantedBucket | null)[] = [];
          for (let hasMore = true; hasMore;) {
            const body = JSON.stringify({ tags: known.map((bucket) => bucket?.tag ?? '') });
            const answer = siteWanted.response.parse(
              await (await fetch(context.url + siteWanted.path, { method: 'POST', headers, body })).json(),
            );
            for (const [at, bucket] of answer.buckets.entries()) known[at] = bucket ?? known[at] ?? null;
            ({ hasMore } = answer);
          }
          return known.flatMap((bucket) => bucket?.prefetch ?? []).length === size;
        });
    },
  },
];
