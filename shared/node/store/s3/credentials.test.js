import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import t from 'tap';
import { storeSetting, vaultAddress } from '#shared/node/store-address.js';
import { S3Client } from '#shared/node/store/s3/client.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';

const directory = scratchDirectory();
function file(name, content) {
  writeFileSync(join(directory, name), content);
  return join(directory, name);
}

/** One server on loopback is the bucket, the token service and both metadata services. Each key that it issues is new. */
async function mockCloud(t, variables) {
  const cloud = { issued: 0, lifeMs: 3000 };
  function issue(path, body) {
    const [id, ends] = [`KEY${++cloud.issued}`, new Date(Date.now() + cloud.lifeMs).toISOString()];
    if (path !== '/')
      return JSON.stringify({ AccessKeyId: id, SecretAccessKey: 's', Token: `of-${id}`, Expiration: ends });
    const action = new URLSearchParams(body).get('Action');
    const fields = `<AccessKeyId>${id}</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>of-${id}</SessionToken><Expiration>${ends}</Expiration>`;
    return `<${action}Response><${action}Result><Credentials>${fields}</Credentials></${action}Result></${action}Response>`;
  }
  const server = createServer(async (req, res) => {
    const { authorization = '', 'x-amz-security-token': token } = req.headers;
    if (req.url.startsWith('/bucket/')) res.end([/Credential=(\w+)/.exec(authorization)[1], token].join(' ').trim());
    else if (req.url === '/latest/api/token') res.end('metadata-token');
    else if (req.url.endsWith('/security-credentials/')) res.end('role');
    else res.end(issue(req.url, await text(req)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${server.address().port}`;
  const before = { ...process.env };
  const clear = () => Object.keys(process.env).forEach((name) => name.startsWith('AWS_') && delete process.env[name]);
  clear();
  Object.assign(process.env, {
    AWS_ENDPOINT_URL: url,
    AWS_EC2_METADATA_SERVICE_ENDPOINT: url,
    AWS_EC2_METADATA_DISABLED: 'true',
    AWS_CONFIG_FILE: file('no-config', ''),
    AWS_SHARED_CREDENTIALS_FILE: file('no-credentials', ''),
    ...variables(url),
  });
  t.teardown(() => {
    clear();
    Object.assign(process.env, before);
    server.close().closeAllConnections();
  });
  const signer = (address) => {
    const client = new S3Client(address);
    return async () => String(await client.call({ method: 'GET', path: 'who' }, { forMs: 0 }));
  };
  return Object.assign(cloud, {
    signer,
    signedAs: signer(storeSetting({ ...process.env, SLUICE_STORE: 's3://bucket' })),
  });
}

const PROFILES = ['store', 'vault']
  .map((name) => `[${name}]\naws_access_key_id = ${name}\naws_secret_access_key = s\n`)
  .join('');
const ROLE = 'arn:aws:iam::123456789012:role/sluice';
const SOURCES = {
  'web identity': () => ({ AWS_ROLE_ARN: ROLE, AWS_WEB_IDENTITY_TOKEN_FILE: file('token', 'a-web-token') }),
  'a profile with a role': () => ({
    AWS_PROFILE: 'assumed',
    AWS_CONFIG_FILE: file('config', `[profile assumed]\nrole_arn = ${ROLE}\nsource_profile = store\n`),
    AWS_SHARED_CREDENTIALS_FILE: file('credentials', PROFILES),
  }),
  "a container's role": (url) => ({ AWS_CONTAINER_CREDENTIALS_FULL_URI: `${url}/container` }),
  "an instance's role": () => ({ AWS_EC2_METADATA_DISABLED: 'false' }),
};

for (const [name, variables] of Object.entries(SOURCES)) {
  t.test(`${name} gives keys, which are renewed near their end and then kept`, async (t) => {
    const cloud = await mockCloud(t, variables);
    t.match(await cloud.signedAs(), /^(KEY\d+) of-\1$/);
    const { issued } = cloud;
    cloud.lifeMs = 3_600_000;
    await eventually('they are renewed', async () => (await cloud.signedAs()).startsWith(`KEY${issued + 1} `));
    await Promise.all(Array.from({ length: 20 }, cloud.signedAs));
    t.equal(cloud.issued, issued + 1);
  });
}

t.test('keys in the settings come first, and a vault can have a profile of its own', async (t) => {
  const cloud = await mockCloud(t, () => ({
    AWS_PROFILE: 'store',
    AWS_SHARED_CREDENTIALS_FILE: file('credentials', PROFILES),
  }));
  t.equal(await cloud.signedAs(), 'store');
  const keys = { ...process.env, AWS_ACCESS_KEY_ID: 'given', AWS_SECRET_ACCESS_KEY: 's' };
  t.equal(await cloud.signer(storeSetting({ ...keys, SLUICE_STORE: 's3://bucket' }))(), 'given');
  const own = { ...keys, SLUICE_VAULT_AWS_ENDPOINT_URL: process.env.AWS_ENDPOINT_URL };
  t.equal(
    await cloud.signer(vaultAddress('s3://bucket', 'It', { ...own, SLUICE_VAULT_AWS_PROFILE: 'vault' }))(),
    'vault',
  );
  t.throws(() => vaultAddress('s3://bucket', 'It', own), /SLUICE_VAULT_AWS_PROFILE/);
});

t.test("a profile that is missing does not lead to the machine's role", async (t) => {
  const cloud = await mockCloud(t, (url) => ({
    AWS_PROFILE: 'mistyped',
    AWS_CONTAINER_CREDENTIALS_FULL_URI: `${url}/container`,
  }));
  await t.rejects(cloud.signedAs());
  t.equal(cloud.issued, 0);
});

t.test('with no source, the error says what to set', async (t) => {
  const cloud = await mockCloud(t, () => ({}));
  const { cause } = await cloud.signedAs().catch((error) => error);
  t.match(cause.message, /No credentials for S3.*AWS_PROFILE/);
  t.equal(cloud.issued, 0);
});
