import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, open, openSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import t from 'tap';
import { loadSendfile } from '#gateway/downloads/sendfile.js';
import { scratchDirectory } from '#test/scratch.js';

/** Occupies all of libuv's threads, so that a call is certain to be under way until they are let go. */
function holdThreads(directory) {
  const fifo = join(directory, 'fifo');
  execFileSync('mkfifo', [fifo]);
  for (let n = 0; n < Number(process.env.UV_THREADPOOL_SIZE ?? 4); n++) open(fifo, 'r', (_, fd) => closeSync(fd));
  return () => openSync(fifo, 'w');
}

if (process.platform === 'linux') {
  t.test('a socket that closes in mid-send leaks nothing to the connection that gets its descriptor', async (t) => {
    const directory = scratchDirectory();
    writeFileSync(join(directory, 'file'), 'for the first client only');
    const extent = { fd: openSync(join(directory, 'file')), offset: 4, length: 16 };
    const sendfile = await loadSendfile();
    const server = createServer().listen(0, '127.0.0.1');
    t.teardown(() => server.close());
    await once(server, 'listening');
    const dial = () => connect(server.address().port, '127.0.0.1');

    const firstClient = dial();
    const [first] = await once(server, 'connection');
    const descriptor = first._handle.fd;
    const letGo = holdThreads(directory);
    const sending = sendfile(first, extent);
    const secondClient = dial();
    await new Promise((resolve) => process.nextTick(resolve));
    first.destroy();
    const [second] = await once(server, 'connection');
    t.equal(second._handle.fd, descriptor, 'the number was reused');

    letGo();
    await sending;
    second.end();
    t.equal(await text(secondClient), '');
    t.equal(await text(firstClient), 'the first client');
    t.equal(await sendfile(first, extent), 0, 'a closed socket takes nothing');
  });
} else {
  await t.rejects(loadSendfile(), /Only Linux/);
}
