import { LRUCache } from 'lru-cache';
import type { Dispatcher } from 'undici';
import { messageOf } from '../../../errors.js';
import { proxyAgent } from '../../proxy.js';
import type { S3Address, S3Keys } from '../../store-address.js';
import { trusting } from '../../tls.js';

/** The provider renews what has an end. Keys in a file have none, and another program may replace them. */
const REREAD_MS = 60_000;
const ANSWER_MS = 10_000;

interface AwsRequest {
  protocol: string;
  hostname: string;
  port?: number;
  method: string;
  path: string;
  headers: Record<string, string>;
  body?: string;
}

type Provider = () => Promise<S3Keys & { expiration?: Date }>;

/** So that the token service is reached as S3 is: through the proxy, and with the same authorities. */
function requestHandler(agent: Dispatcher): { handle: (request: AwsRequest) => Promise<object> } {
  return {
    async handle({ protocol, hostname, port, method, path, headers, body = '' }) {
      const origin = `${protocol}//${hostname}${port ? `:${port}` : ''}`;
      const signal = AbortSignal.timeout(ANSWER_MS);
      return { response: await agent.request({ origin, method, path, headers, body, signal }) };
    },
  };
}

/** Gives the keys to sign with now. AWS's package is loaded only where the settings hold none. */
export function keySource({ credentials, region, ca }: S3Address): () => Promise<S3Keys> {
  if ('accessKeyId' in credentials) return () => Promise.resolve(credentials);
  const { profile } = credentials;
  const clientConfig = { region, requestHandler: requestHandler(proxyAgent({ connect: trusting(ca) })) };
  const providers = new LRUCache<'current', Provider>({
    max: 1,
    ttl: REREAD_MS,
    allowStale: true,
    noDeleteOnFetchRejection: true,
    async fetchMethod(_, earlier) {
      if (earlier && (await earlier()).expiration) return earlier;
      // The default chain would pass over a profile that is missing, and take the machine's role.
      const provider = profile
        ? (await import('@aws-sdk/credential-provider-ini')).fromIni({ profile, ignoreCache: true, clientConfig })
        : (await import('@aws-sdk/credential-provider-node')).defaultProvider({ ignoreCache: true, clientConfig });
      await provider();
      return provider;
    },
  });
  return async () => {
    try {
      const { accessKeyId, secretAccessKey, sessionToken } = await (await providers.forceFetch('current'))();
      return { accessKeyId, secretAccessKey, ...(sessionToken && { sessionToken }) };
    } catch (cause) {
      const advice = 'Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give this machine a role';
      throw new Error(`No credentials for S3 (${messageOf(cause)}). ${advice}`, { cause });
    }
  };
}
