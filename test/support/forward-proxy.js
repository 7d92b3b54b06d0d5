import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { connect } from 'node:net';

/** An HTTP proxy that takes every host for this machine. `seen` lists what it was asked for. */
export async function forwardProxy(t) {
  const [seen, tunnels] = [[], new Set()];
  const note = ({ method, url, headers }) => seen.push({ method, url, credentials: headers['proxy-authorization'] });
  const server = createServer((incoming, response) => {
    note(incoming);
    const { port, pathname, search } = new URL(incoming.url);
    const { method, headers } = incoming;
    const outgoing = request(
      { host: '127.0.0.1', port, path: pathname + search, method, headers, agent: false },
      (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    );
    incoming.pipe(outgoing.on('error', () => response.destroy()));
    response.on('close', () => outgoing.destroy());
  }).on('connect', (incoming, socket) => {
    note(incoming);
    const target = connect(Number(incoming.url.split(':').at(-1)), '127.0.0.1', () => {
      socket.write('HTTP/1.1 200 Connection established\r\n\r\n');
      socket.pipe(target).pipe(socket);
    });
    for (const each of [socket, target])
      tunnels.add(each.on('error', () => [socket, target].forEach((end) => end.destroy())));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => {
    server.close().closeAllConnections();
    for (const socket of tunnels) socket.destroy();
  });
  return { address: `127.0.0.1:${server.address().port}`, seen };
}
