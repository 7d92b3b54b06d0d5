import { CAP_SHARE, type Capacity, type Needs, WINDOW_SHARE } from './model.js';

/** A site's cache holds so many packages, which leaves room for several stages and for earlier versions. */
export const CACHED_PACKAGES = 20;

export interface SitePlan {
  capBytesPerSecond: number;
  /** One whole copy over the link, which a prefetch takes out of the window. */
  copySeconds: number;
  /** With the package in the cache. */
  localSeconds: number;
  /** If each agent fetched over the link. */
  withoutSiteSeconds: number;
  fitsWindow: 'always' | 'after a prefetch' | 'never';
  cacheBytes: number;
  /** What all sites together ask of the main one while they fetch. */
  mainBytesPerSecond: number;
}

/** A site has one gateway, which is taken to be as fast as the measured one, on a network as fast as the main site's. */
export function sitePlanFor(needs: Needs, capacity: Capacity): SitePlan | null {
  const { sites, siteAgents, packageBytes, siteLinkBytesPerSecond } = needs;
  if (sites === 0) return null;
  const capBytesPerSecond = Math.max(1, Math.floor(siteLinkBytesPerSecond * CAP_SHARE));
  const copySeconds = packageBytes / capBytesPerSecond;
  const localSeconds =
    (siteAgents * packageBytes) / Math.min(capacity.downloadBytesPerSecond, needs.linkBytesPerSecond);
  const fits = (seconds: number): boolean => seconds <= WINDOW_SHARE * needs.windowSeconds;
  return {
    capBytesPerSecond,
    copySeconds,
    localSeconds,
    withoutSiteSeconds: siteAgents * copySeconds,
    fitsWindow: fits(copySeconds + localSeconds) ? 'always' : fits(localSeconds) ? 'after a prefetch' : 'never',
    cacheBytes: CACHED_PACKAGES * packageBytes,
    mainBytesPerSecond: sites * capBytesPerSecond,
  };
}
