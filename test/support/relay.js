import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** Passes each connection on to the next of the `targets`, in turn. Addresses are as `listen` and `connect` take them. */
export async function startRelay(address, ...targets) {
  let count = 0;
  const relay = createServer((client) => {
    const pair = [client, connect(targets[count++ % targets.length])];
    for (const [from, to] of [pair, pair.toReversed()])
      from
        .on('error', () => to.destroy())
        .unref()
        .pipe(to);
  });
  await once(relay.listen(address).unref(), 'listening');
  return relay.address();
}

export function addressOf(url) {
  const { hostname: host, port } = new URL(url);
  return { host, port: Number(port) };
}
