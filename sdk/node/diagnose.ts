import { certificateConcerns, CHECKS, clockConcerns, type Concern } from '../../shared/api/diagnosis.js';
import { VERSION } from '../../shared/version.js';
import type { BaseClient } from '../client/client.js';
import { SluiceHttpError, SluiceNetworkError } from '../errors.js';
import type { Connection } from '../http/connection.js';
import { certificateEnd } from './platform.js';
import { proxyConcerns } from './proxy-probe.js';

const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/;
const SERVER_CHECKS = CHECKS.filter((check) => check !== 'proxy');

/** By the reason or the code of an error. */
const REMEDIES: Record<string, [Concern['check'], string]> = {
  untrusted_certificate: [
    'tls',
    'Use a host name that is in the certificate, renew it if it has expired, or name its authority in SLUICE_CA_FILE.',
  ],
  store_unavailable: ['store', "Mount its disk, or check its S3 server. The gateway's log has the cause."],
  control_unavailable: ['server', 'Start control, and check SLUICE_CONTROL_URL and SLUICE_CLUSTER_SECRET.'],
  database_unavailable: ['database', "Start PostgreSQL. Control's log has the cause."],
  database_behind: ['database', 'Put the right database back, or run "sluice accept-rollback".'],
  route_not_found: [
    'server',
    "Give the main site's address, without /console/. If that has a path, put it in SLUICE_PUBLIC_URL. Release 0.1.0 has no diagnosis.",
  ],
};

export interface Checkup {
  /** The checks that could be made. */
  checked: Concern['check'][];
  concerns: Concern[];
}

/** A refused credential is the caller's to mend, and says nothing of the installation. */
function concernOf(error: unknown): Concern {
  const isAnswer = error instanceof SluiceHttpError;
  if (!(isAnswer || error instanceof SluiceNetworkError) || (isAnswer && [401, 403].includes(error.status)))
    throw error;
  const { message, code } = error;
  const reason = isAnswer ? error.reason : undefined;
  const [check, remedy] = REMEDIES[reason ?? code] ?? [
    'server',
    'Check the address, whether it is http or https, and that Sluice and its proxy are running.',
  ];
  return { check, level: 'problem', message, remedy };
}

async function ownConcerns({ api }: BaseClient, signal: AbortSignal | undefined): Promise<Concern[]> {
  const askedAt = Date.now();
  const { version, time, concerns } = await api.getDiagnosis({}, { signal });
  // The database read its clock at some moment of the call.
  const aheadMs = Math.max(askedAt, Math.min(Date.now(), Date.parse(time))) - Date.parse(time);
  const message = `This client is release ${VERSION}, and the server ${version}.`;
  const remedy = 'Update the older one. The server offers its own client at /client/sluice.cjs.';
  const ofVersions: Concern[] = version === VERSION ? [] : [{ check: 'versions', level: 'warning', message, remedy }];
  return [...concerns, ...clockConcerns('this client', aheadMs), ...ofVersions];
}

async function tlsConcerns(baseUrl: string, caFile: string | undefined): Promise<Concern[]> {
  const url = new URL(baseUrl);
  if (url.protocol === 'https:')
    return certificateConcerns(url.host, ((await certificateEnd(url, caFile)) ?? Infinity) - Date.now());
  if (LOOPBACK.test(url.hostname)) return [];
  const remedy = 'Set SLUICE_TLS_CERT and SLUICE_TLS_KEY, or put a proxy with TLS in front.';
  return [{ check: 'tls', level: 'warning', message: `Keys travel to ${url.host} unencrypted.`, remedy }];
}

/** The server's own diagnosis, and what only a client can see: the way there, its certificate, and this machine. */
export async function diagnose(
  client: BaseClient,
  connection: Connection,
  caFile: string | undefined,
  signal: AbortSignal | undefined,
): Promise<Checkup> {
  const [checked, concerns] = [new Set<Concern['check']>(), new Array<Concern>()];
  async function check(kinds: Concern['check'][], work: () => Promise<Concern[]>): Promise<void> {
    try {
      concerns.push(...(await work()));
      for (const kind of kinds) checked.add(kind);
    } catch (error) {
      const concern = concernOf(error);
      if (!concerns.some((other) => other.check === concern.check)) concerns.push(concern);
    }
  }
  await check(SERVER_CHECKS, () => ownConcerns(client, signal));
  if (checked.size > 0) {
    await check([], () => client.checkReady(signal).then(() => []));
    await check([], () => tlsConcerns(connection.baseUrl, caFile));
    await check(['proxy'], () => proxyConcerns(connection, signal));
  }
  return { checked: CHECKS.filter((kind) => checked.has(kind)), concerns };
}
