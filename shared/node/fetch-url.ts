import { unescape } from 'node:querystring';
import { type Dispatcher, interceptors } from 'undici';

const MAX_REDIRECTS = 5;
const SILENCE_MS = 60_000;

/** A source answered, and not with its file. */
export class SourceRefused extends Error {
  override readonly name = 'SourceRefused';

  constructor(readonly status: number) {
    super(`The source answered ${status}.`);
  }

  get isTemporary(): boolean {
    return this.status === 408 || this.status === 429 || this.status >= 500;
  }
}

/** Asks for a file as it is stored. Credentials in the URL go as Basic, and do not follow a redirect to another origin. */
export async function fetchUrl(
  agent: Dispatcher,
  method: 'GET' | 'HEAD',
  url: string,
  signal: AbortSignal,
): Promise<Dispatcher.ResponseData> {
  const { origin, pathname, search, username, password } = new URL(url);
  const basic = Buffer.from(`${unescape(username)}:${unescape(password)}`).toString('base64');
  const answer = await agent.compose(interceptors.redirect({ maxRedirections: MAX_REDIRECTS })).request({
    method,
    origin,
    path: pathname + search,
    headers: {
      'user-agent': 'Sluice',
      'accept-encoding': 'identity',
      ...(username + password && { authorization: `Basic ${basic}` }),
    },
    headersTimeout: SILENCE_MS,
    bodyTimeout: SILENCE_MS,
    signal,
  });
  if (answer.statusCode === 200) return answer;
  await answer.body.dump();
  throw new SourceRefused(answer.statusCode);
}

export function declaredSize({ headers }: Dispatcher.ResponseData): number | undefined {
  return headers['content-length'] === undefined ? undefined : Number(headers['content-length']);
}
