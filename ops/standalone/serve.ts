import { randomBytes } from 'node:crypto';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { createLogger, type Logger } from '../../shared/node/log.js';
import { drain, listen } from '../../shared/node/role.js';
import {
  type Address,
  databaseSetting,
  formatAddress,
  gatewaySettings,
  parseAddress,
} from '../../shared/node/settings.js';
import { storeSetting } from '../../shared/node/store-address.js';
import { type Environment, setting } from '../../shared/node/variables.js';
import { shellWord } from '../../shared/shell.js';
import { initialise } from '../init.js';
import { startWithCopy } from '../postgres/before-migration.js';
import { openCluster } from '../postgres/cluster.js';
import { upgradeToNewest } from '../postgres/upgrade.js';
import { stopRequested } from '../processes/signals.js';
import type { Supervised } from '../processes/supervise.js';
import { superviseBackups, superviseControl, superviseGateways } from './children.js';
import { lockDataDirectory } from './data-directory.js';
import { joinVariables, readGatewayEnv, writeGatewayEnv } from './gateway-env.js';
import { announce, TOKEN_FILE } from './local.js';

const FIRST_REPOSITORY = 'releases';

const LOOPBACK = '127.0.0.1';
const LOOPBACK_OF: Record<string, string> = { '0.0.0.0': LOOPBACK, '::': '::1' };

export interface ServeOptions {
  data: string;
  listen: string;
  gateways: number;
}

export interface RunningServer {
  /** Where a client on this machine reaches it. */
  url: string;
  listen: string;
  dataDirectory: string;
  tokenFile: string;
  gatewayEnvFile: string;
}

/** Checks that the address is free, and gives it a real port. */
async function probe(address: Address): Promise<Address> {
  const server = createServer();
  const bound = await listen(server, address);
  await drain(server, 0);
  return bound;
}

/** Gateways that joined earlier know the saved address, so control keeps it if it can. */
async function controlAddress(savedUrl: string | undefined, avoid: Address, log: Logger): Promise<Address> {
  const port = Number(URL.parse(savedUrl ?? '')?.port ?? 0);
  const kept = port === avoid.port ? undefined : await probe({ host: LOOPBACK, port }).catch(() => undefined);
  if (!kept && port !== 0)
    log.warn({ port }, "control's port is taken: restart joined gateways with the new gateway.env");
  return kept ?? probe({ host: LOOPBACK, port: 0 });
}

/** `enlist` takes a started part into the order of shutdown, and resolves when it is ready. */
async function start(
  options: ServeOptions,
  env: Environment,
  log: Logger,
  enlist: (part: Supervised) => Promise<void>,
): Promise<RunningServer> {
  const given = (name: string): boolean => Boolean(env[name]?.trim());
  const wanted = parseAddress(options.listen);
  const dataDirectory = await lockDataDirectory(options.data);
  const tokenFile = join(dataDirectory, TOKEN_FILE);
  const gatewayEnvFile = join(dataDirectory, 'gateway.env');
  await probe(wanted);

  const saved = await readGatewayEnv(gatewayEnvFile);
  const control = await controlAddress(saved.SLUICE_CONTROL_URL, wanted, log);
  const store = given('SLUICE_STORE') ? storeSetting(env).name : join(dataDirectory, 'blobs');
  const variables = joinVariables({
    controlUrl: `http://${formatAddress(control)}`,
    clusterSecret: given('SLUICE_CLUSTER_SECRET')
      ? setting(env, 'SLUICE_CLUSTER_SECRET')
      : (saved.SLUICE_CLUSTER_SECRET ?? randomBytes(32).toString('base64url')),
    store,
  });
  const shared = { ...env, ...variables };
  const { tls, store: storeAddress } = gatewaySettings(shared, options.listen);

  let databaseUrl: string;
  if (given('SLUICE_DATABASE_URL')) {
    databaseUrl = setting(env, 'SLUICE_DATABASE_URL');
  } else {
    const cluster = await upgradeToNewest(await openCluster(join(dataDirectory, 'postgres')), log);
    const postgres = await startWithCopy(cluster, log);
    await enlist(postgres);
    databaseUrl = postgres.url;
  }
  await initialise({
    database: databaseSetting({ ...env, SLUICE_DATABASE_URL: databaseUrl }),
    store: storeAddress,
    tokenFile,
    repositories: [FIRST_REPOSITORY],
  });
  await writeGatewayEnv(gatewayEnvFile, variables);

  // The certificate is for the public address. Control listens only on loopback.
  const plain = { SLUICE_TLS_CERT: '', SLUICE_TLS_KEY: '', SLUICE_CLIENT_CA_FILE: '' };
  await enlist(superviseControl(control, { ...shared, ...plain, SLUICE_DATABASE_URL: databaseUrl }, log));

  if (given('SLUICE_BACKUP_VAULT'))
    await enlist(superviseBackups({ ...shared, SLUICE_DATABASE_URL: databaseUrl }, log));

  const address = await probe(wanted);
  const local = formatAddress({ ...address, host: LOOPBACK_OF[address.host] ?? address.host });
  const url = `${tls ? 'https' : 'http'}://${local}`;
  const onListening = (): (() => void) => announce(dataDirectory, url);
  await enlist(superviseGateways({ count: options.gateways, listen: address, env: shared, onListening }, log));
  return { url, listen: formatAddress(address), dataDirectory, tokenFile, gatewayEnvFile };
}

/** Runs everything on this machine until SIGTERM or SIGINT, then stops the parts in reverse order. */
export async function serve(options: ServeOptions, onReady: (serving: RunningServer) => void): Promise<void> {
  const log = createLogger('serve', setting(process.env, 'SLUICE_LOG_LEVEL'));
  const started: Supervised[] = [];
  const stopping = new AbortController();
  const stop = stopRequested().then(() => stopping.abort());

  async function enlist(part: Supervised): Promise<void> {
    started.push(part);
    await Promise.race([part.ready, stop]);
    stopping.signal.throwIfAborted();
  }

  try {
    onReady(await start(options, process.env, log, enlist));
    await stop;
    log.info('draining');
  } catch (error) {
    if (!stopping.signal.aborted) throw error;
  } finally {
    for (const part of started.reverse()) await part.stop();
  }
}

/** What serve prints once it is ready. The commands read the key from its file, so that it is never shown. */
export function welcome({ url, listen, dataDirectory, tokenFile }: RunningServer): string {
  const file = shellWord(`${url}/api/v1/repositories/${FIRST_REPOSITORY}/raw/hello.txt`);
  return `Sluice is listening on ${url}${url.endsWith(listen) ? '' : ` (bound to ${listen})`}
Its data is in ${dataDirectory}
The console is at ${url}/console/, and takes the key in ${tokenFile}

Try it from another terminal:
  SLUICE_TOKEN="$(cat ${shellWord(tokenFile)})"
  echo hello | curl -f -T - -H "Authorization: Bearer $SLUICE_TOKEN" ${file}
  curl -f -H "Authorization: Bearer $SLUICE_TOKEN" ${file}
`;
}
