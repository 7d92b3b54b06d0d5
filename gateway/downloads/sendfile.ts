import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import PQueue from 'p-queue';
import { z } from 'zod';
import { messageOf } from '../../shared/errors.js';
import { descriptorOf, loadLibc } from '../../shared/node/libc.js';
import type { Logger } from '../../shared/node/log.js';
import type { Extent } from '../../shared/node/store/store.js';

/**
 * Copies from a file to a socket inside the kernel, without waiting for the socket. Gives the bytes that went out.
 * Cached bytes go from the event loop, which takes 37 µs for 512 KiB and saves the trip to a thread.
 */
export type Sendfile = (socket: Socket, extent: Omit<Extent, 'version'>) => Promise<number> | number;

const F_DUPFD_CLOEXEC = 1030;
/** koffi throws beyond 256, and more than there are threads would only wait elsewhere. */
const CALLS_AT_ONCE = 32;

export function isPlain(socket: Socket): boolean {
  return !(socket instanceof TLSSocket);
}

/** Rejects where the system offers none. */
export async function loadSendfile(): Promise<Sendfile> {
  const libc = await loadLibc();
  const duplicate = libc.func('int fcntl(int fd, int command, int lowest)');
  const close = libc.func('int close(int fd)');
  const sendfile = libc.func('intptr_t sendfile64(int socket, int file, int64_t *offset, size_t count)');
  const Result = z.coerce.number();

  const calls = new PQueue({ concurrency: CALLS_AT_ONCE });

  const call: Sendfile = async (socket, { fd: file, offset, length }) => {
    // The call runs on another thread. If Node closed the socket meanwhile, the next connection could get its number,
    // and with it these bytes. A duplicate, made before this turn of the event loop ends, stays with this connection.
    const original = descriptorOf(socket);
    const own = original === undefined ? -1 : Result.parse(duplicate(original, F_DUPFD_CLOEXEC, 0));
    if (own < 0) return 0;
    try {
      // koffi copies a plain array. Of a typed one it keeps only the address, which a collection would free.
      const sent = await new Promise((resolve) => {
        sendfile.async(own, file, [offset], length, (error: unknown, count: unknown) => resolve(error ? 0 : count));
      });
      // Whatever went wrong, a buffered read and write will meet it too, and can name it.
      return Math.max(0, Result.parse(sent));
    } finally {
      close(own);
    }
  };
  return (socket, extent) => {
    if (!extent.isCached) return calls.add(async () => call(socket, extent));
    const fd = descriptorOf(socket);
    return fd === undefined ? 0 : Math.max(0, Number(sendfile(fd, extent.fd, [extent.offset], extent.length)));
  };
}

export async function sendfileIfOffered(settings: { sendfile: boolean }, log: Logger): Promise<Sendfile | undefined> {
  if (!settings.sendfile) return undefined;
  return loadSendfile().catch((error: unknown) => {
    log.info({ cause: messageOf(error) }, 'sendfile is not available; downloads go through buffers');
    return undefined;
  });
}
