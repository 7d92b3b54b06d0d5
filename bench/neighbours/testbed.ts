import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Sql } from 'postgres';
import { type Dispatcher, Pool } from 'undici';
import type { Workspace } from '../../ops/processes/workspace.js';
import { SampleStates } from '../../ops/sample-states.js';
import { type Api, SluiceClient } from '../../sdk/node/index.js';
import { API } from '../../shared/api/fields.js';
import { MAX_QUEUED } from '../../shared/limits.js';
import { ONE_GATEWAY, startInstance } from '../../ops/instance.js';
import { Processes } from '../probes/processes.js';
import { type MockServer, startMockServer } from './mock-server.js';
import { Neighbour, SMALL_FILE } from './neighbour.js';

const RESTART_TIMEOUT_MS = 60_000;

type ByteRequest = Partial<Pick<Dispatcher.RequestOptions, 'body'>> & { headers?: Record<string, string> };

/** A throwaway Sluice with one gateway, on which the admin is the heavy client. */
export interface Testbed {
  url: string;
  /** The folder of the store. */
  blobs: string;
  admin: SluiceClient;
  api: Api;
  apiOf: (token: string) => Api;
  /** A GET, or with a body a PUT, of a path beneath `/repositories/`. It rejects unless the answer is a success. */
  transfer: (path: string, request?: ByteRequest) => Promise<Dispatcher.ResponseData['body']>;
  seed: SampleStates;
  sql: Sql;
  mock: MockServer;
  neighbour: Neighbour;
  processes: Processes;
  /** Ends whatever control is still doing, and gives its memory back. */
  restartControl: () => Promise<void>;
}

async function startNeighbour(url: string, api: Api): Promise<Neighbour> {
  const { name } = await api.createRepository({ body: { name: 'neighbour' } });
  await api.createPrincipal({
    body: { name, kind: 'service', grants: [{ repository: name, actions: ['list', 'read', 'upload'] }] },
  });
  const { secret: token } = await api.createKey({ name });
  const { id } = await new SluiceClient(url, () => token).put(name, SMALL_FILE.path, new Blob([SMALL_FILE.text]));
  return new Neighbour({ url, token, repository: name, artifactId: id });
}

export async function startTestbed({ directory, log, adopt }: Workspace): Promise<Testbed> {
  const data = join(directory, 'sluice');
  const mock = adopt(await startMockServer());
  const env = { SLUICE_ALLOWED_TARGETS: '127.0.0.1/32', SLUICE_DRAIN_TIMEOUT_MS: '2000' };
  const { url, token, child } = adopt(await startInstance(data, log, { env, flags: ONE_GATEWAY }));
  const seed = adopt(await SampleStates.open(data));
  const pool = new Pool(url);
  adopt({ stop: () => pool.destroy() });
  const admin = new SluiceClient(url, () => token, { maxAttempts: 1 });
  const processes = new Processes(child.pid ?? 0);
  await admin.api.updateLimits({ body: { maxQueued: MAX_QUEUED } });
  const neighbour = adopt(await startNeighbour(url, admin.api));
  await neighbour.warmUp();

  return {
    url,
    blobs: join(data, 'blobs'),
    admin,
    api: admin.api,
    apiOf: (secret) => new SluiceClient(url, () => secret).api,
    seed,
    sql: seed.sql,
    mock,
    neighbour,
    processes,
    async transfer(path, { body = null, headers } = {}) {
      const answer = await pool.request({
        method: body ? 'PUT' : 'GET',
        path: `${API}/repositories/${path}`,
        headers: { authorization: `Bearer ${token}`, ...headers },
        body,
      });
      if (answer.statusCode >= 300) throw new Error(`${answer.statusCode} ${await answer.body.text()}`);
      return answer.body;
    },
    async restartControl() {
      const pid = await processes.controlPid();
      if (pid !== undefined) process.kill(pid, 'SIGKILL');
      // PostgreSQL notices that a client has gone only when its statement ends.
      await seed.sql`
        select pg_cancel_backend(pid) from pg_stat_activity
        where backend_type = 'client backend' and state = 'active' and pid <> pg_backend_pid()`;
      const signal = AbortSignal.timeout(RESTART_TIMEOUT_MS);
      const isServing = (): Promise<unknown> =>
        admin.put('releases', 'restarted', new Blob([Date()])).catch(() => false);
      while (!(await isServing())) await sleep(100, undefined, { signal });
      const jobs = await seed.sql<
        { id: string }[]
      >`select id from jobs where worker = 'control' and state in ('queued', 'running')`;
      for (const { id } of jobs) await admin.api.cancelJob({ id });
      await neighbour.warmUp();
    },
  };
}
