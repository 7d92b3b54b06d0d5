import { type BlockList, isIP } from 'node:net';
import { formatAddress, type ServerSettings } from '../../shared/node/settings.js';
import type { Exchange } from './exchange.js';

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

/** Where the client reaches Sluice, for the URLs in answers. A client that lies about the host misleads only itself. */
export function originOf(exchange: Exchange, { publicUrl, tls, trustedProxies }: ServerSettings): string | undefined {
  if (exchange.site) return exchange.site.origin;
  if (publicUrl !== undefined) return publicUrl;
  const isProxied = isTrusted(exchange.req.socket.remoteAddress ?? '', trustedProxies);
  const forwarded = (name: string): string | undefined =>
    isProxied ? exchange.header(name)?.split(',')[0]?.trim() : undefined;
  const scheme = (forwarded('x-forwarded-proto') ?? (tls ? 'https' : 'http')) === 'https' ? 'https' : 'http';
  const { localAddress = '', localPort = 0 } = exchange.req.socket;
  const host =
    forwarded('x-forwarded-host') ?? exchange.header('host') ?? formatAddress({ host: localAddress, port: localPort });
  return URL.parse(`${scheme}://${host}`)?.origin;
}
