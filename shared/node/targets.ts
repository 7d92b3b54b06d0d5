// The rules for URLs that come from the API. They load no HTTP client, which would cost the launcher 10 MiB.
import { BlockList, isIP } from 'node:net';
import { SluiceError } from '../errors.js';

function networks(family: 'ipv4' | 'ipv6', list: string): BlockList {
  const result = new BlockList();
  for (const [address = '', bits] of list.split(/\s+/).map((network) => network.split('/')))
    result.addSubnet(address, Number(bits), family);
  return result;
}

/** What IANA's special-purpose registries do not mark as globally reachable, with multicast and the reserved space. */
const SPECIAL_IPV4 = networks(
  'ipv4',
  `0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24
  192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3`,
);
/** Everything outside it is local, or a way to write an IPv4 address. */
const GLOBAL_IPV6 = networks('ipv6', '2000::/3');
const SPECIAL_IPV6 = networks('ipv6', '2001::/23 2001:db8::/32 2002::/16 3fff::/20');

/** Whether Sluice may connect there on an admin's word: a public address, or one that the operator has allowed. */
export function mayConnectTo(address: string, allowed: BlockList): boolean {
  const version = isIP(address);
  if (version === 4) return allowed.check(address, 'ipv4') || !SPECIAL_IPV4.check(address, 'ipv4');
  return (
    version === 6 &&
    (allowed.check(address, 'ipv6') || (GLOBAL_IPV6.check(address, 'ipv6') && !SPECIAL_IPV6.check(address, 'ipv6')))
  );
}

export function refusedTarget(address: string): string {
  return `${address} is a loopback, private or link-local address. To allow it, add it to the server's SLUICE_ALLOWED_TARGETS, and restart the server.`;
}

/** The address in a URL's host, unless that is a name. */
export function literalAddress(hostname: string): string | undefined {
  const bare = hostname.replace(/^\[|\]$/g, '');
  return isIP(bare) ? bare : undefined;
}

/** Says at once what is sure to be refused. What a name stands for is checked at each connection. */
export function checkTarget(url: string, allowed: BlockList): void {
  const { hostname } = new URL(url);
  const address = hostname === 'localhost' ? '127.0.0.1' : literalAddress(hostname);
  if (address !== undefined && !mayConnectTo(address, allowed))
    throw new SluiceError('target_refused', `url: ${refusedTarget(address)}`);
}

/** For a message or a listing: a URL's credentials and its query are often secret. */
export function withoutSecrets(url: string): string {
  const { origin, pathname } = new URL(url);
  return origin + pathname;
}
