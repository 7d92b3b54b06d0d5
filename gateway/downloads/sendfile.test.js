import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { open, writeFile } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import t from 'tap';
import { loadSendfile } from '#gateway/downloads/sendfile.js';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

t.test('a thousand calls at once each send their own bytes, whenever garbage is collected', async (t) => {
  if (process.platform !== 'linux') return t.rejects(loadSendfile());
  const sendfile = await loadSendfile();
  const words = Array.from({ length: 1000 }, () => randomBytes(8).toString('hex'));
  const path = join(t.testdir(), 'words');
  await writeFile(path, words.join(''));
  const file = await open(path);
  const server = createServer().listen(0, '127.0.0.1');
  t.teardown(() => Promise.all([file.close(), server.close()]));
  await once(server, 'listening');
  const received = buffer(connect(server.address().port, '127.0.0.1'));
  const [socket] = await once(server, 'connection');

  const calls = words.map((_, n) => sendfile(socket, { fd: file.fd, offset: 16 * n, length: 16 }));
  collectGarbage();
  Array.from({ length: 1000 }, () => BigInt64Array.of(0n).buffer);
  t.same(new Set(await Promise.all(calls)), new Set([16]));
  socket.end();
  t.same((await received).toString().match(/.{16}/g).sort(), words.sort());
});
