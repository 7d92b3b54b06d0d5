import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { SluiceClient } from '../../sdk/node/client.js';
import { API } from '../../shared/api/fields.js';
import type { GatewayStatus } from '../../shared/api/monitor.js';
import { MiB } from '../../shared/limits.js';
import { ONE_GATEWAY, SLUICE, startInstance } from '../../ops/instance.js';
import { freePort, startServer } from '../../ops/processes/programs.js';
import { call, LARGE_FILE, REPOSITORY } from './load.js';
import type { CappedCluster, TwoGateways } from './trials.js';

const LARGE_FILE_BYTES = 128 * MiB;
const POLL_MS = 100;

interface ClusterOptions {
  data: string;
  log: number;
  /** To listen on. */
  host?: string;
  signal: AbortSignal;
}

async function untilEvery(
  admin: SluiceClient,
  signal: AbortSignal,
  isReady: (gateway: GatewayStatus) => boolean,
): Promise<void> {
  while (!(await admin.api.listGateways({}, { signal })).items.every(isReady))
    await sleep(POLL_MS, undefined, { signal });
}

/** A throwaway `sluice serve` in `data`, and a second gateway on a port of its own. */
export async function withTwoGateways<Result>(
  { data, log, host = '127.0.0.1', signal }: ClusterOptions,
  use: (cluster: TwoGateways, admin: SluiceClient) => Promise<Result>,
): Promise<Result> {
  const first = await startInstance(data, log, { host, flags: ONE_GATEWAY });
  const servers = [first.stop];
  try {
    const { token } = first;
    const port = await freePort();
    const secondUrl = `http://127.0.0.1:${port}`;
    const gateways = [first.url, secondUrl].map((url) => ({ url, token }));
    const args = [`--env-file=${join(data, 'gateway.env')}`, SLUICE, 'gateway', '--listen', `${host}:${port}`];
    const isReady = async (): Promise<unknown> =>
      buffer(await call({ url: secondUrl, token }, '/health/ready', signal));
    servers.unshift((await startServer(process.execPath, args, { log, isReady })).stop);

    const repository = `${API}/repositories/${REPOSITORY}`;
    await buffer(await call(first, `${repository}/raw/${LARGE_FILE}`, signal, randomBytes(LARGE_FILE_BYTES)));
    const admin = new SluiceClient(first.url, () => token);

    const names: string[] = [];
    const addPrincipal: TwoGateways['addPrincipal'] = async (trafficClass) => {
      const name = `competitor-${randomBytes(6).toString('hex')}`;
      names.push(name);
      const grants = [{ repository: REPOSITORY, actions: ['list' as const, 'read' as const, 'upload' as const] }];
      await admin.api.createPrincipal({ body: { name, kind: 'service', class: trafficClass, grants } }, { signal });
      const { secret } = await admin.api.createKey({ name, body: {} }, { signal });
      return gateways.map(({ url }) => ({ url: `${url}${repository}`, token: secret }));
    };
    async function clear(): Promise<void> {
      for (const name of names.splice(0))
        await admin.api.updatePrincipal({ name, body: { disabled: true } }, { signal });
      await untilEvery(admin, signal, ({ downloads, uploads }) => downloads + uploads === 0);
    }
    return await use({ gateways, addPrincipal, clear }, admin);
  } finally {
    for (const stop of servers) await stop();
  }
}

/** The same under a cap in each direction. */
export function withCappedCluster<Result>(
  { cap, ...options }: ClusterOptions & { cap: number },
  use: (cluster: CappedCluster, admin: SluiceClient) => Promise<Result>,
): Promise<Result> {
  const { signal } = options;
  return withTwoGateways(options, async (cluster, admin) => {
    await admin.api.updateLimits({ body: { downloadBytesPerSecond: cap, uploadBytesPerSecond: cap } }, { signal });
    // A gateway is unshaped until its next renewal.
    await untilEvery(admin, signal, ({ leasedDownloadBytesPerSecond }) => leasedDownloadBytesPerSecond !== null);
    return use({ ...cluster, cap }, admin);
  });
}
