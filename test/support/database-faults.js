import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A relay in front of PostgreSQL that can break one exchange of the connections that change the catalog or look it up. */
export function faultyDatabase() {
  let fault;

  function relay(client, path) {
    const server = connect(path);
    const cut = () => [client, server].forEach((socket) => socket.destroy());
    let isWatched;
    let losesReply = false;
    for (const socket of [client, server]) socket.on('error', cut).on('close', cut).unref();
    server.on('data', (reply) => (losesReply ? cut() : client.write(reply)));
    client.setNoDelay().on('data', (message) => {
      const fires = isWatched && fault && --fault.left === 0;
      isWatched ??= /sluice (writes|lookups)/.test(message.toString());
      if (fires && fault.when === 'before') return cut();
      losesReply ||= fires;
      server.write(message);
    });
  }

  return {
    async reach(url) {
      const { hostname, port, username } = new URL(url);
      const listener = createServer((client) => relay(client, `${decodeURIComponent(hostname)}/.s.PGSQL.${port}`));
      await once(listener.listen(0, '127.0.0.1').unref(), 'listening');
      return `postgres://${username}@127.0.0.1:${listener.address().port}/postgres?sslmode=disable`;
    },

    /** The nth exchange from now on breaks, `before` or `after` its effect. The result disarms it, and says whether it fired. */
    failNth(left, when) {
      const armed = (fault = { left, when });
      return () => {
        fault = undefined;
        return armed.left <= 0;
      };
    },
  };
}

/** A way to a TCP port that can fall silent, as a cut network does, and `mend` again. `cutReplies` cuts it one way. */
export async function cuttableLink(t, port) {
  const sockets = new Set();
  let [isCut, dropsReplies] = [false, false];
  const listener = createServer((client) => {
    const pair = [client, connect(port, '127.0.0.1')];
    for (const [from, to] of [pair, pair.toReversed()]) {
      sockets.add(from.setNoDelay());
      from.on('data', (bytes) => isCut || (dropsReplies && to === client) || to.write(bytes));
      from.on('error', () => undefined).on('close', () => isCut || to.destroy());
    }
  });
  await once(listener.listen(0, '127.0.0.1').unref(), 'listening');
  function mend() {
    isCut = dropsReplies = false;
    for (const socket of sockets) socket.destroy();
  }
  t.teardown(mend);
  return { port: listener.address().port, cut: () => (isCut = true), cutReplies: () => (dropsReplies = true), mend };
}
