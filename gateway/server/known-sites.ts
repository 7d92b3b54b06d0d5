import { hash } from 'node:crypto';
import { type BlockList, isIP } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { Id } from '../../shared/api/fields.js';
import { SITE_URL_HEADER } from '../../shared/api/sites.js';
import type { TrustedSite } from '../../shared/internal/renewal.js';
import { siteRefused, VIA_SITE } from '../../shared/internal/sites.js';
import { MAX_SITES } from '../../shared/limits.js';
import { networks } from '../../shared/node/variables.js';
import { controlUnavailable } from '../cluster/client.js';
import type { Heartbeat } from '../cluster/heartbeat.js';
import { basePathOf } from '../../shared/node/settings.js';
import type { Exchange } from '../http/exchange.js';
import { isTrusted } from '../http/proxies.js';

const REMEMBERED_ADDRESSES = 20_000;
const REFRESH_GAP_MS = 100;

interface Index {
  of: readonly TrustedSite[];
  byHash: Map<string, { name: string; expiresAt: number | null }>;
  /** Those that have networks. */
  bound: TrustedSite[];
  /** An empty URL stands for no site. */
  urls: LRUCache<string, string>;
}

/** By their networks. Making all of them anew for each change took 0.3 s. */
const blockLists = new LRUCache<string, BlockList>({ max: 2 * MAX_SITES, memoMethod: (list) => networks(list) });

/** Of the site with the narrowest network that has this address. */
function urlFor(address: string, sites: readonly TrustedSite[]): string {
  const found = sites.filter((site) => isTrusted(address, blockLists.memo(site.networks.join())));
  const bitsOf = (site: TrustedSite): number =>
    Math.max(
      ...site.networks
        .filter((each) => isTrusted(address, networks(each)))
        .map((each) => Number(each.split('/')[1] ?? 128)),
    );
  return found.sort((a, b) => bitsOf(b) - bitsOf(a))[0]?.url ?? '';
}

function indexOf(sites: readonly TrustedSite[]): Index {
  const bound = sites.filter((site) => site.networks.length > 0 && site.keys.length > 0);
  const byHash = new Map(
    sites.flatMap(({ name, keys }) => keys.map((key) => [key.hash, { name, expiresAt: key.expiresAt }])),
  );
  const urls = new LRUCache<string, string>({
    maxSize: REMEMBERED_ADDRESSES,
    sizeCalculation: () => 1,
    memoMethod: (address) => urlFor(address, bound),
  });
  return { of: sites, byHash, bound, urls };
}

/** The other sites, as the last heartbeat told of them. */
export class KnownSites {
  #known = indexOf([]);
  #refreshing: Promise<void> | undefined;

  constructor(private readonly heartbeat: Heartbeat) {}

  get #index(): Index {
    const { sites } = this.heartbeat;
    return this.#known.of === sites ? this.#known : (this.#known = indexOf(sites));
  }

  /** The name of the site that has this key. One that was made just now is known after the next heartbeat. */
  async nameOf(key: string): Promise<string> {
    const keyHash = hash('sha256', key);
    if (!this.#index.byHash.has(keyHash)) {
      // However many wrong keys come, they cause few heartbeats.
      await (this.#refreshing ??= sleep(REFRESH_GAP_MS).then(() => {
        this.#refreshing = undefined;
        return this.heartbeat.renewSoon();
      }));
    }
    const found = this.#index.byHash.get(keyHash);
    if (found && Date.now() < (found.expiresAt ?? Infinity)) return found.name;
    throw !found && this.heartbeat.isCutOff ? controlUnavailable() : siteRefused();
  }

  /** Takes a site's word for who has sent a request that it passes on. The request's own credential decides all else. */
  identify(exchange: Exchange): Promise<void> | undefined {
    const key = exchange.header(VIA_SITE.key);
    return key === undefined ? undefined : this.#believe(exchange, key);
  }

  /** Tells a client in a site's network where that site is. Only the SDK acts on it. */
  pointTo(exchange: Exchange): void {
    const { bound, urls } = this.#index;
    const url = bound.length === 0 || exchange.site ? '' : urls.memo(exchange.address);
    if (url !== '') exchange.res.setHeader(SITE_URL_HEADER, url);
  }

  async #believe(exchange: Exchange, key: string): Promise<void> {
    const name = await this.nameOf(key);
    const [address = '', origin = '', requestId] = [VIA_SITE.address, VIA_SITE.origin, VIA_SITE.requestId].map(
      (header) => exchange.header(header),
    );
    exchange.basePath = basePathOf(origin);
    exchange.site = { name, origin: URL.parse(origin)?.origin.concat(exchange.basePath) };
    if (isIP(address)) exchange.address = address;
    exchange.requestId = Id.safeParse(requestId).data ?? exchange.requestId;
  }
}
