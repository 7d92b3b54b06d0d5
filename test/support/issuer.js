import { once } from 'node:events';
import { createServer } from 'node:http';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';

/** An OIDC issuer on loopback, with discovery. It does not keep the test alive. */
export async function startIssuer() {
  const { publicKey, privateKey } = await generateKeyPair('ES256');
  const documents = { '/keys': { keys: [{ ...(await exportJWK(publicKey)), kid: 'one' }] } };
  const server = createServer((req, res) => {
    res.writeHead(documents[req.url] ? 200 : 404, { connection: 'close' }).end(JSON.stringify(documents[req.url]));
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const url = `http://127.0.0.1:${server.address().port}`;
  documents['/.well-known/openid-configuration'] = { issuer: url, jwks_uri: `${url}/keys` };

  return {
    url,
    documents,
    sign: (claims, key = privateKey) =>
      new SignJWT({ iss: url, aud: 'sluice', exp: Math.floor(Date.now() / 1000) + 300, ...claims })
        .setProtectedHeader({ alg: key instanceof Uint8Array ? 'HS256' : 'ES256', kid: 'one' })
        .sign(key),
  };
}
