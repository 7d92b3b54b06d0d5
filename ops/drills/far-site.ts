// A main site, and another one behind a slow link, in network namespaces that end with this process.
import { join } from 'node:path';
import { SluiceClient } from '../../sdk/node/index.js';
import { type Instance, SLUICE, startInstance } from '../instance.js';
import { buildNetwork, HOSTS, setLinkSpeed } from '../network.js';
import { type Server, shell, startServer } from '../processes/programs.js';
import type { Workspace } from '../processes/workspace.js';

export const LINK = { bitsPerSecond: 40e6, roundTripMs: 80 };
export const SITE = { name: 'far', address: '10.78.2.2', port: 8470 };
export const RELEASES = '/api/v1/repositories/releases';

export class FarSite {
  readonly admin: SluiceClient;
  readonly cache: string;
  /** As a client at the site reaches them. */
  readonly urls: Record<'main' | 'site', string>;
  gateway: Server | undefined;
  token = '';
  #key = '';

  private constructor(
    private readonly workspace: Workspace,
    readonly main: Instance,
  ) {
    this.admin = new SluiceClient(main.url, () => main.token);
    this.cache = join(workspace.directory, 'cache');
    this.urls = {
      main: main.url.replace('127.0.0.1', HOSTS.first.serverAddress),
      site: `http://${SITE.address}:${SITE.port}`,
    };
  }

  /** Its gateway has yet to be started. */
  static async build(workspace: Workspace): Promise<FarSite> {
    const { directory, log, adopt } = workspace;
    await shell('ip link set lo up');
    await buildNetwork(directory, LINK.bitsPerSecond, LINK.roundTripMs);
    await setLinkSpeed(LINK.bitsPerSecond);
    const site = adopt(
      new FarSite(workspace, adopt(await startInstance(join(directory, 'main'), log, { host: '0.0.0.0' }))),
    );
    site.#key = (await site.admin.api.createSite({ body: { name: SITE.name } })).secret;
    site.token = (await site.newAgent('agents')).secret;
    return site;
  }

  async newAgent(name: string): Promise<{ id: string; secret: string }> {
    const { api } = this.admin;
    await api.createPrincipal({
      body: { name, kind: 'service', class: 'deploy', grants: [{ repository: 'releases', actions: ['read'] }] },
    });
    return api.createKey({ name });
  }

  /** `isBesideMain` runs it on this side of the link, which fills its cache quickly. */
  async start({ isBesideMain = false } = {}): Promise<void> {
    const prefix = isBesideMain ? [] : HOSTS.first.prefix;
    const [program, ...args] = [
      ...prefix,
      process.execPath,
      SLUICE,
      'gateway',
      '--site',
      '--cache',
      this.cache,
      '--listen',
      `0.0.0.0:${SITE.port}`,
    ];
    const env = { SLUICE_ORIGIN_URL: isBesideMain ? this.main.url : this.urls.main, SLUICE_SITE_KEY: this.#key };
    const isReady = (): Promise<string> =>
      shell(`${prefix.join(' ')} curl -fsS http://127.0.0.1:${SITE.port}/health/ready`);
    this.gateway = await startServer(program, args, { env, log: this.workspace.log, isReady });
  }

  async stop(): Promise<void> {
    await this.gateway?.stop();
  }

  /** Runs a script on a machine of the site, in which `get` is curl with the agents' key, and `sluice` the command. */
  run(script: string, env: Record<string, string> = {}, host = HOSTS.first): Promise<string> {
    const functions =
      'get() { curl -fsS -H "Authorization: Bearer $SLUICE_TOKEN" "$@"; }; sluice() { "$NODE" "$SLUICE" "$@"; }';
    return shell(`${host.prefix.join(' ')} bash -eo pipefail -c "$SCRIPT"`, {
      SCRIPT: `cd "$XDG_STATE_HOME"; ${functions}\n${script}`,
      XDG_STATE_HOME: this.workspace.directory,
      ...{ NODE: process.execPath, SLUICE, SLUICE_BASE_URL: this.urls.site, SLUICE_TOKEN: this.token },
      ...{ SITE: this.urls.site + RELEASES, MAIN: this.urls.main + RELEASES },
      ...env,
    });
  }

  /** All the frames that have come to the site over the link. */
  async wireBytes(): Promise<number> {
    return Number(await shell('ip netns exec far cat /sys/class/net/trunk/statistics/rx_bytes'));
  }

  /** A cut link drops packets with no word. */
  async setCut(isCut: boolean): Promise<void> {
    await shell(`ip netns exec near sysctl -qw net.ipv4.ip_forward=${isCut ? 0 : 1}`);
  }
}
