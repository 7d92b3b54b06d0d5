import { lookup } from 'node:dns';
import type { BlockList, LookupFunction } from 'node:net';
import { Agent, buildConnector } from 'undici';
import { literalAddress, mayConnectTo, refusedTarget } from './targets.js';
import { trusting } from './tls.js';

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
