import { formatAddress, type GatewaySettings } from '../../shared/node/settings.js';
import { isTrusted } from './client-address.js';
import type { Exchange } from './exchange.js';

/** Where the client reaches Sluice, for the URLs in answers. A client that lies about the host misleads only itself. */
export function originOf(exchange: Exchange, { publicUrl, tls, trustedProxies }: GatewaySettings): string | undefined {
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
