import { MessageChannel } from 'node:worker_threads';

const { port1: nowhere } = new MessageChannel();
nowhere.close();

/**
 * Frees a chunk's memory now, by transferring it into a closed port. Node allocates a buffer for every 64 KiB of a
 * body; left to the garbage collector, they cost full collections and a page fault for each 4 KiB.
 */
export function free({ buffer, length }: Buffer): void {
  if (buffer instanceof ArrayBuffer && buffer.byteLength === length) nowhere.postMessage(null, [buffer]);
}
