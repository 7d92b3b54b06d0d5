import { lookup } from 'node:dns';
import { BlockList, isIP, type LookupFunction } from 'node:net';
import { Agent, buildConnector } from 'undici';
import { SluiceError } from '../errors.js';
import { trusting } from './tls.js';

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

function refusedTarget(address: string): string {
  return `${address} is a loopback, private or link-local address. To allow it, add it to SLUICE_ALLOWED_TARGETS.`;
}

/** The address in a URL's host, unless that is a name. */
function literalAddress(hostname: string): string | undefined {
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

/** The socket connects to the very addresses that were checked here, so a name cannot change its mind in between. */
function checkedLookup(allowed: BlockList): LookupFunction {
  return (hostname, options, callback) => {
    lookup(hostname, { ...options, all: true }, (error, found) => {
      const usable = error ? [] : found.filter(({ address }) => mayConnectTo(address, allowed));
      const [first] = usable;
      if (!first) callback(error ?? new Error(refusedTarget(found[0]?.address ?? hostname)), []);
      else if (options.all) callback(null, usable);
      else callback(null, first.address, first.family);
    });
  };
}

/** For addresses that come from the API. It follows no redirect. */
export function outboundAgent(allowed: BlockList, ca: string | undefined): Agent {
  const connect = buildConnector({ lookup: checkedLookup(allowed), ...trusting(ca) });
  return new Agent({
    connect(options, callback) {
      // Node looks nothing up for a literal address.
      const literal = literalAddress(options.hostname);
      if (literal === undefined || mayConnectTo(literal, allowed)) connect(options, callback);
      else callback(new Error(refusedTarget(literal)), null);
    },
  });
}
