import { once } from 'node:events';
import type { Server } from 'node:http';
import { codeOf, messageOf } from '../errors.js';
import { type Address, formatAddress } from './settings.js';
import { SettingsError } from './variables.js';

/** A control or a gateway that is ready for requests. */
export interface RunningRole {
  /** Where it listens, with the real port. */
  readonly url: string;
  /** Aborts, with the cause, when it cannot go on. */
  readonly failure?: AbortSignal;
  /** Refuses new work, lets running requests finish within the drain timeout, and releases everything. */
  stop(): Promise<void>;
}

/** A role cannot start before something that may come up later, such as its database or its disk. */
export class NotUpYet extends SettingsError {}

export async function listen(server: Server, address: Address): Promise<Address> {
  try {
    await once(server.listen({ ...address, backlog: 4096 }), 'listening');
  } catch (error) {
    const cause = codeOf(error) === 'EADDRINUSE' ? 'another program uses that port' : messageOf(error);
    throw new SettingsError(`Cannot listen on ${formatAddress(address)}: ${cause}. Choose another with --listen.`);
  }
  const bound = server.address();
  return typeof bound === 'object' && bound ? { host: address.host, port: bound.port } : address;
}

/** Stops listening and waits for running requests, cutting those that outlast the timeout. */
export async function drain(server: Server, timeoutMs: number): Promise<void> {
  const closeIdle = setInterval(() => server.closeIdleConnections(), 50);
  const cut = setTimeout(() => server.closeAllConnections(), timeoutMs);
  await new Promise((resolve) => server.close(resolve));
  clearInterval(closeIdle);
  clearTimeout(cut);
}
