import { lookup } from 'node:dns';
import type { BlockList, LookupFunction } from 'node:net';
import { buildConnector, type Dispatcher, Pool } from 'undici';
import { proxyAgent } from './proxy.js';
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

/** Asks a proxy for tunnels to checked addresses, and never to names, which it might resolve otherwise. */
function checkedTunnels(allowed: BlockList, proxy: URL, options: object): Dispatcher {
  const pool = new Pool(proxy, options);
  const connect = pool.connect.bind(pool);
  return Object.assign(pool, {
    async connect(tunnel: Dispatcher.ConnectOptions): Promise<Dispatcher.ConnectData> {
      const [, host = '', port = ''] = /^(.*):(\d+)$/.exec(tunnel.path) ?? [];
      const address = await new Promise<string>((resolve, reject) =>
        checkedLookup(allowed)(literalAddress(host) ?? host, {}, (error, found) =>
          typeof found === 'string' ? resolve(found) : reject(error ?? new Error(refusedTarget(host))),
        ),
      );
      return connect({ ...tunnel, path: `${address.includes(':') ? `[${address}]` : address}:${port}` });
    },
  });
}

/** For addresses that come from the API. It follows no redirect. */
export function outboundAgent(allowed: BlockList, ca: string | undefined): Dispatcher {
  const connect = buildConnector({ lookup: checkedLookup(allowed), ...trusting(ca) });
  return proxyAgent({
    proxyTunnel: true,
    requestTls: trusting(ca),
    clientFactory: (proxy, options) => checkedTunnels(allowed, proxy, options),
    connect(options, callback) {
      // Node looks nothing up for a literal address.
      const literal = literalAddress(options.hostname);
      if (literal === undefined || mayConnectTo(literal, allowed)) connect(options, callback);
      else callback(new Error(refusedTarget(literal)), null);
    },
  });
}
