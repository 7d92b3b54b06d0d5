import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { exportJWK, generateKeyPair } from 'jose';
import Provider from 'oidc-provider';
import { expectSuccess, uniqueName } from './http.js';

const LIFETIMES = Object.fromEntries(
  ['AccessToken', 'Grant', 'IdToken', 'Interaction', 'Session'].map((kind) => [kind, 600]),
);

/**
 * A real OpenID provider on loopback, which requires PKCE and has one client: the Sluice at `origin`. Its page for signing
 * in asks only for an account's id. `accounts` holds the claims of each. It does not keep the test alive.
 */
export async function startProvider(origin, { clientSecret = 'a secret: with / signs', ...configuration } = {}) {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  server.on('connection', (socket) => socket.unref());
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const accounts = new Map();
  const { privateKey } = await generateKeyPair('RS256', { extractable: true });
  const client = clientSecret ? { client_secret: clientSecret } : { token_endpoint_auth_method: 'none' };
  const provider = new Provider(issuer, {
    clients: [{ client_id: 'sluice', redirect_uris: [`${origin}/console/`], ...client }],
    jwks: { keys: [await exportJWK(privateKey)] },
    cookies: { keys: [randomBytes(16).toString('hex')] },
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } },
    claims: { profile: ['preferred_username', 'groups', 'department'], email: ['email'] },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts.get(sub) }) }),
    ttl: LIFETIMES,
    ...configuration,
  });

  async function interact(req, res) {
    const { params } = await provider.interactionDetails(req, res);
    const accountId = new URL(req.url, issuer).searchParams.get('account');
    if (accountId === null) {
      const page = '<form><label>Account <input name="account"></label><button>Continue</button></form>';
      return res.writeHead(200, { 'content-type': 'text/html' }).end(page);
    }
    if (!accounts.has(accountId)) return provider.interactionFinished(req, res, { error: 'access_denied' });
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    return provider.interactionFinished(req, res, { login: { accountId }, consent: { grantId: await grant.save() } });
  }
  const answer = provider.callback();
  server.on('request', (req, res) => (req.url.startsWith('/interaction/') ? interact(req, res) : answer(req, res)));

  /** Does what a browser would, and gives the address at Sluice to which the provider sends it back. */
  async function visit(url, account) {
    const cookies = new Map();
    for (let next = new URL(url); ;) {
      if (next.origin !== issuer) return next;
      if (next.pathname.startsWith('/interaction/')) next.searchParams.set('account', account);
      const response = await fetch(next, { redirect: 'manual', headers: { cookie: [...cookies.values()].join('; ') } });
      const text = await response.text();
      if (!response.headers.has('location')) throw new Error(`The provider answered ${response.status}: ${text}`);
      for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split('=')[0], cookie.split(';')[0]);
      next = new URL(response.headers.get('location'), issuer);
    }
  }

  return {
    accounts,
    visit,
    settings: { issuer, clientId: 'sluice', ...(clientSecret && { clientSecret }) },
    stop: () => server.close().closeAllConnections(),

    /** Has Sluice trust it, and gives its name there. */
    async register(admin, settings = {}, name = uniqueName('sso')) {
      expectSuccess(await admin.put(`/api/v1/admin/sso-providers/${name}`, { ...this.settings, ...settings }));
      return name;
    },

    /** Goes through a sign-on up to its last request, and gives that request's body. */
    async attempt(client, name, account) {
      const { url, verifier } = expectSuccess(await client.as().post('/api/v1/auth/sso/start', { provider: name }));
      return { provider: name, verifier, answer: (await visit(url, account)).search };
    },
  };
}
