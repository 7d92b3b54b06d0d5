import { setFlagsFromString } from 'node:v8';

/** V8 would let garbage reach four times the live heap: 100 MiB more in a crowded gateway, and 50 in a long import. */
export function boundGarbage(): void {
  setFlagsFromString('--heap-growing-percent=50');
}
