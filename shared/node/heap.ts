import { setFlagsFromString } from 'node:v8';
import { loadLibc } from './libc.js';

const TRIM_EVERY_MS = 5000;

/**
 * V8 would let garbage reach four times the live heap: 100 MiB more in a crowded gateway, and 50 in a long import. A
 * smaller percentage costs more collections once the live heap is large.
 */
export function boundGarbage(percent = 50): void {
  setFlagsFromString(`--heap-growing-percent=${percent}`);
}

/** glibc keeps what has been freed: 62 MiB in a control that had answered its largest pages. Other systems are left alone. */
export async function returnFreedMemory(): Promise<void> {
  const trim = await loadLibc()
    .then((libc) => libc.func('int malloc_trim(size_t pad)'))
    .catch(() => undefined);
  if (trim) setInterval(() => void trim(0), TRIM_EVERY_MS).unref();
}
