import { type BlockList, isIP } from 'node:net';

export function isTrusted(address: string, proxies: BlockList): boolean {
  const family = isIP(address);
  return family !== 0 && proxies.check(address, family === 6 ? 'ipv6' : 'ipv4');
}

/** The nearest hop that is not a trusted proxy. Whatever stands to its left in the header, the client could have made up. */
export function clientAddress(peer: string, forwardedFor: string | undefined, proxies: BlockList): string {
  const hops = forwardedFor?.split(',').map((hop) => hop.trim()) ?? [];
  let address = peer;
  for (const hop of hops.reverse()) {
    if (!isTrusted(address, proxies) || !isIP(hop)) break;
    address = hop;
  }
  return address;
}
