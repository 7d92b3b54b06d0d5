import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { exportJWK, generateKeyPair, type JWTPayload, SignJWT } from 'jose';
import { drain, listen } from '../../shared/node/role.js';

/**
 * What Sluice calls out to, on loopback: a webhook's receiver under `/hooks/` and a failing one under `/broken/`, files
 * to import under `/files/`, and an OpenID provider. That has its keys at `/keys`, and takes a code for the ID token to give.
 */
export interface MockServer {
  url: string;
  /** How many requests a path has had. */
  requestsTo: (path: string) => number;
  signToken: (claims: JWTPayload) => Promise<string>;
  stop: () => Promise<void>;
}

export async function startMockServer(): Promise<MockServer> {
  const { publicKey, privateKey } = await generateKeyPair('ES256');
  const keys = [await exportJWK(publicKey)];
  function documentAt(issuer: string, path: string, body: string): object | undefined {
    if (path === '/keys') return { keys };
    if (path === '/token')
      return { token_type: 'bearer', access_token: 'none', id_token: new URLSearchParams(body).get('code') };
    if (path !== '/.well-known/openid-configuration') return undefined;
    const endpoints = { authorization_endpoint: issuer, token_endpoint: `${issuer}/token`, jwks_uri: `${issuer}/keys` };
    return { issuer, ...endpoints, id_token_signing_alg_values_supported: ['ES256'] };
  }
  const counts = new Map<string, number>();
  const server = createServer((request, response) => {
    const [path = ''] = (request.url ?? '').split('?');
    counts.set(path, (counts.get(path) ?? 0) + 1);
    response.statusCode = path.startsWith('/broken/') ? 500 : 200;
    const answer = (body: string): void => {
      const document = documentAt(`http://${request.headers.host ?? ''}`, path, body);
      if (document) response.setHeader('content-type', 'application/json');
      response.end(document ? JSON.stringify(document) : path);
    };
    text(request).then(answer, () => response.destroy());
  });
  const { port } = await listen(server, { host: '127.0.0.1', port: 0 });
  return {
    url: `http://127.0.0.1:${port}`,
    requestsTo: (path) => counts.get(path) ?? 0,
    signToken: (claims) =>
      new SignJWT(claims).setProtectedHeader({ alg: 'ES256' }).setIssuedAt().setExpirationTime('1h').sign(privateKey),
    async stop() {
      await drain(server, 0);
    },
  };
}
