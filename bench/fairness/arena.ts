import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { SluiceClient } from '../../sdk/node/client.js';
import { API } from '../../shared/api/fields.js';
import { MiB } from '../../shared/limits.js';
import { SLUICE, startInstance } from '../instance.js';
import { freePort, startServer } from '../programs.js';
import { call, LARGE_FILE } from './load.js';
import type { Arena } from './trials.js';

const REPOSITORY = 'releases';
const LARGE_FILE_BYTES = 128 * MiB;

/** A throwaway `sluice serve` in `data`, and a second gateway on a port of its own, under a cap in each direction. */
export async function withArena<Result>(
  { data, log, cap, signal }: { data: string; log: number; cap: number; signal: AbortSignal },
  use: (arena: Arena, admin: SluiceClient) => Promise<Result>,
): Promise<Result> {
  const first = await startInstance(data, log);
  const servers = [first.stop];
  try {
    const { token } = first;
    const listen = `127.0.0.1:${await freePort()}`;
    const gateways = [first.url, `http://${listen}`].map((url) => ({ url, token }));
    const args = [`--env-file=${join(data, 'gateway.env')}`, SLUICE, 'gateway', '--listen', listen];
    const isReady = async (): Promise<unknown> =>
      buffer(await call({ url: `http://${listen}`, token }, '/health/ready', signal));
    servers.unshift((await startServer(process.execPath, args, { log, isReady })).stop);

    const repository = `${API}/repositories/${REPOSITORY}`;
    await buffer(await call(first, `${repository}/raw/${LARGE_FILE}`, signal, randomBytes(LARGE_FILE_BYTES)));
    const admin = new SluiceClient(first.url, () => token);
    await admin.api.updateLimits({ body: { downloadBytesPerSecond: cap, uploadBytesPerSecond: cap } }, { signal });

    let enrolled = 0;
    const enrol: Arena['enrol'] = async (trafficClass) => {
      const name = `entrant-${++enrolled}`;
      const grants = [{ repository: REPOSITORY, actions: ['list' as const, 'read' as const, 'upload' as const] }];
      await admin.api.createPrincipal({ body: { name, kind: 'service', class: trafficClass, grants } }, { signal });
      const { secret } = await admin.api.createKey({ name, body: {} }, { signal });
      return gateways.map(({ url }) => ({ url: `${url}${repository}`, token: secret }));
    };
    return await use({ cap, gateways, enrol }, admin);
  } finally {
    for (const stop of servers) await stop();
  }
}
