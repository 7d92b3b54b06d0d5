import { spawn } from 'node:child_process';
import { on, once } from 'node:events';
import { createServer, IncomingMessage, ServerResponse } from 'node:http';
import { z } from 'zod';
import type { SluiceClient } from '../sdk/node/client.js';
import { isSafeKeyUrl, type SignIn } from '../shared/api/sign-in.js';
import type { Environment } from '../shared/node/variables.js';
import { decodeToken, variable } from './connect.js';
import { readSecret } from './prompts.js';
import type { Context } from './run.js';

type Api = SluiceClient['api'];

const Request = z.tuple([z.instanceof(IncomingMessage), z.instanceof(ServerResponse)]);

/** The program that opens a page in front of this user, if there is one. */
function browserCommand(env: Environment): string[] | undefined {
  const chosen = variable(env, 'BROWSER');
  if (variable(env, 'SSH_CONNECTION')) return undefined;
  if (chosen) return [chosen];
  if (process.platform === 'darwin') return ['open'];
  if (process.platform === 'win32') return ['rundll32', 'url.dll,FileProtocolHandler'];
  return (variable(env, 'DISPLAY') ?? variable(env, 'WAYLAND_DISPLAY')) ? ['xdg-open'] : undefined;
}

/** The page shows the answer, and the user carries it here. It is of no use to anyone who lacks the verifier. */
async function byPasting({ status, signal }: Context, api: Api, wanted: string | undefined): Promise<SignIn> {
  const { provider, url, verifier } = await api.startSso({ body: { provider: wanted } }, { signal });
  status.note(`Open this address in a browser on any machine, and sign in: ${url}`);
  const pasted = decodeToken(await readSecret('Paste the code that the page then shows: ', signal), 'the code');
  return api.finishSso({ body: { provider, verifier, answer: URL.parse(pasted)?.search ?? pasted } }, { signal });
}

/** The page passes the answer on to a port on this machine. */
async function byBrowser(
  { status, signal }: Context,
  api: Api,
  wanted: string | undefined,
  [program = '', ...args]: string[],
): Promise<SignIn> {
  const server = createServer().listen(0, '127.0.0.1');
  try {
    await once(server, 'listening');
    const { port } = z.object({ port: z.int() }).parse(server.address());
    const { provider, url, state, verifier } = await api.startSso({ body: { provider: wanted, port } }, { signal });
    if (!isSafeKeyUrl(url)) throw new Error('The server named a page for signing in that is not an https address.');
    status.note(`Sign in with the browser. If none opens, use --no-browser, or open this address here: ${url}`);
    spawn(program, [...args, url], { stdio: 'ignore', detached: true })
      .on('error', () => undefined)
      .unref();
    for await (const event of on(server, 'request', { signal })) {
      const [request, response] = Request.parse(event);
      const answer = new URLSearchParams(request.url?.replace(/^[^?]*/, ''));
      const isOurs = answer.get('state') === state;
      response.writeHead(isOurs ? 200 : 404, { 'content-type': 'text/plain; charset=utf-8', connection: 'close' });
      response.end(isOurs ? 'You can close this page. The terminal says whether you are signed in.\n' : '');
      if (isOurs) return await api.finishSso({ body: { provider, verifier, answer: String(answer) } }, { signal });
    }
    throw new Error('The browser brought no answer.');
  } finally {
    server.close().closeAllConnections();
  }
}

export function signOn(
  context: Context,
  api: Api,
  provider: string | undefined,
  mayOpenBrowser: boolean,
): Promise<SignIn> {
  const command = mayOpenBrowser ? browserCommand(process.env) : undefined;
  return command ? byBrowser(context, api, provider, command) : byPasting(context, api, provider);
}
