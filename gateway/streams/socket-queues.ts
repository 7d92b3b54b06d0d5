import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { KiB, MiB } from '../../shared/limits.js';
import { descriptorOf, loadLibc } from '../../shared/node/libc.js';
import type { Direction } from '../../shared/traffic.js';

type Option = readonly [level: number, name: number];
const SO_RCVBUF: Option = [1, 8];
const SO_BUF_LOCK: Option = [1, 72];
const TCP_NOTSENT_LOWAT: Option = [6, 25];
/** SIOCOUTQ and SIOCINQ. */
const QUEUE_REQUEST: Record<Direction, number> = { download: 0x5411, upload: 0x541b };

const SHORT_QUEUE_BYTES = 128 * KiB;
const SYSTEM_DEFAULT = 0;
/** A receive buffer may never grow back by itself, so it is made smaller only where a program may set this much. */
const RESTORABLE_BYTES = 2 * MiB;

/** The bytes that wait in the kernel's buffers of a socket. */
export interface SocketQueues {
  /** Of a download, those that the client has not acknowledged. Of an upload, those that have arrived and are unread. */
  length(socket: Socket, direction: Direction): number;
  /** Linux would queue megabytes for each slow reader, and ask for more in gulps that look like hunger. */
  limitUnsent(socket: Socket, isShort: boolean): void;
  /**
   * Linux grows the buffers of uploads that lose packets: 32 of them took 100 MB before their senders noticed a limit.
   * Infinity gives the socket its earlier buffer back.
   */
  limitUnread(socket: Socket, bytes: number): void;
}

/** For a system that tells nothing of them. */
export const UNKNOWN_QUEUES: SocketQueues = {
  length: () => 0,
  limitUnsent: () => undefined,
  limitUnread: () => undefined,
};

/** Rejects anywhere but on Linux with koffi. */
export async function loadSocketQueues(): Promise<SocketQueues> {
  const libc = await loadLibc();
  const ioctl = libc.func('int ioctl(int fd, unsigned long request, int *value)');
  const getOption = libc.func('int getsockopt(int fd, int level, int name, int *value, int *length)');
  const setOption = libc.func('int setsockopt(int fd, int level, int name, int *value, int length)');
  const mostSettable = Number(await readFile('/proc/sys/net/core/rmem_max', 'utf8').catch(() => 0));
  const value = new Int32Array(1);
  const earlierBuffers = new WeakMap<Socket, number>();

  function get(socket: Socket, ask: (fd: number) => unknown): number | undefined {
    const fd = descriptorOf(socket);
    return fd !== undefined && ask(fd) === 0 ? value[0] : undefined;
  }
  function option(socket: Socket, name: Option): number | undefined {
    return get(socket, (fd) => getOption(fd, ...name, value, [value.byteLength]));
  }
  function set(socket: Socket, name: Option, to: number): void {
    const fd = descriptorOf(socket);
    value[0] = to;
    if (fd !== undefined) setOption(fd, ...name, value, value.byteLength);
  }

  return {
    length: (socket, direction) => get(socket, (fd) => ioctl(fd, QUEUE_REQUEST[direction], value)) ?? 0,
    limitUnsent: (socket, isShort) => set(socket, TCP_NOTSENT_LOWAT, isShort ? SHORT_QUEUE_BYTES : SYSTEM_DEFAULT),
    limitUnread(socket, bytes) {
      const earlier = earlierBuffers.get(socket);
      if (bytes <= mostSettable) {
        if (mostSettable < RESTORABLE_BYTES || option(socket, SO_BUF_LOCK) === undefined) return;
        // Linux doubles what is set, and tells the doubled size.
        earlierBuffers.set(socket, earlier ?? (option(socket, SO_RCVBUF) ?? 0) / 2);
        set(socket, SO_RCVBUF, bytes);
      } else if (earlier !== undefined) {
        earlierBuffers.delete(socket);
        set(socket, SO_RCVBUF, earlier);
        set(socket, SO_BUF_LOCK, 0);
      }
    },
  };
}
