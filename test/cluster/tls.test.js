import { once } from 'node:events';
import { chmodSync, chownSync, copyFileSync, readFileSync, statSync } from 'node:fs';
import { connect as connectTls } from 'node:tls';
import t from 'tap';
import { withInstallation } from '#control/installation.js';
import { connect } from '#control/platform/connect.js';
import { ControlClient } from '#gateway/cluster/client.js';
import { identify } from '#shared/internal/renewal.js';
import { databaseSetting, gatewaySettings } from '#shared/node/settings.js';
import { trustingOnly } from '#shared/node/tls.js';
import { makeAuthority } from '#test/certificate.js';
import { startCluster } from '#test/cluster.js';
import { eventually, launch } from '#test/processes.js';
import { newServer } from '#test/replication.js';
import { SLUICE } from '#test/serve.js';

process.env.NODE_TLS_REJECT_UNAUTHORIZED = '0';
const [authority, stranger] = [makeAuthority(), makeAuthority()];
const [server, client] = [authority.issue('server'), authority.issue('sluice')];
const trust = { SLUICE_CA_FILE: authority.cert };
const showing = ({ cert, key }) => ({ SLUICE_CLIENT_CERT: cert, SLUICE_CLIENT_KEY: key });

t.test('control takes only gateways with its certificates, and they only a control that they trust', async (t) => {
  const listening = { SLUICE_TLS_CERT: server.cert, SLUICE_TLS_KEY: server.key, SLUICE_CLIENT_CA_FILE: authority.cert };
  const { admin, env } = await startCluster(t, { ...trust, ...listening, ...showing(client) });
  admin.options = { ca: readFileSync(authority.cert) };
  t.match(env.SLUICE_CONTROL_URL, /^https:/);
  t.equal((await admin.put('/api/v1/repositories/releases/raw/a', 'a')).status, 201);
  t.equal((await admin.get('/api/v1/repositories')).status, 200);

  for (const wrong of [showing({}), showing(stranger.issue('sluice')), { SLUICE_CA_FILE: stranger.cert }]) {
    const control = new ControlClient(gatewaySettings({ ...env, ...wrong }));
    await t.rejects(control.call(identify, {}, 5000), { reason: 'control_unavailable' });
    await control.close();
  }
});

t.test("the cluster's authority is the only one that is trusted between the roles", async (t) => {
  const { env } = await startCluster(t, { ...trust, SLUICE_TLS_CERT: server.cert, SLUICE_TLS_KEY: server.key });
  // Node takes this authority for one of the usual ones.
  const start = (more) =>
    launch(process.execPath, [SLUICE, 'gateway', '--listen', '127.0.0.1:0'], {
      env: { ...env, NODE_EXTRA_CA_CERTS: authority.cert, ...more },
    });
  for (const [more, isTrusted] of [
    [{ SLUICE_CA_FILE: '' }, true],
    [{ SLUICE_CA_FILE: stranger.cert }, false],
    [{ SLUICE_CLUSTER_CA_FILE: stranger.cert }, false],
  ]) {
    const gateway = start(more);
    const said = () => /listening on|waiting for control/.exec(gateway.output.stdout + gateway.output.stderr)?.[0];
    t.equal((await eventually('it has tried', said)) === 'listening on', isTrusted);
    await gateway.stop();
  }
  t.same(trustingOnly('ours').ca, ['ours']);
});

t.test('renewed certificates are shown with no restart, but not before their key has come', async (t) => {
  const [own, shown] = [authority.issue('first'), stranger.issue('first-client')];
  const listening = { SLUICE_TLS_CERT: own.cert, SLUICE_TLS_KEY: own.key, SLUICE_CLIENT_CA_FILE: authority.cert };
  const { url, env, admin } = await startCluster(t, { ...trust, ...listening, ...showing(client) });
  const ca = (admin.options.ca = readFileSync(authority.cert));
  async function nameAt(address) {
    const pair = { cert: readFileSync(client.cert), key: readFileSync(client.key) };
    const socket = connectTls({ host: '127.0.0.1', port: new URL(address).port, ca, ...pair });
    await once(socket, 'secureConnect');
    const { CN } = socket.getPeerCertificate().subject;
    socket.destroy();
    return CN;
  }
  const names = async () => String(await Promise.all([url, env.SLUICE_CONTROL_URL].map(nameAt)));
  const next = authority.issue('second');
  copyFileSync(next.cert, own.cert);
  await eventually('the diagnosis names the bad files', async () =>
    /cannot use its certificate files/.test((await admin.get('/api/v1/admin/diagnosis')).text),
  );
  t.equal(await names(), 'first,first');
  copyFileSync(next.key, own.key);
  await eventually('both show the new one', async () => (await names()) === 'second,second');

  const control = new ControlClient(gatewaySettings({ ...env, ...showing(shown) }));
  t.teardown(() => control.close());
  await t.rejects(control.call(identify, {}, 5000), 'control still checks its clients');
  for (const file of ['cert', 'key']) copyFileSync(client[file], shown[file]);
  await eventually('a renewed client gets in', () => control.call(identify, {}, 5000).catch(() => false));
});

t.test('every sslmode that asks for TLS checks the database, which may check us', async (t) => {
  const own = authority.issue('database');
  const database = await newServer(t, {
    settings: `ssl = on\nssl_cert_file = '${own.cert}'\nssl_key_file = '${own.key}'\nssl_ca_file = '${authority.cert}'`,
    hba: 'hostssl template1 all 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 cert',
  });
  const { uid, gid } = statSync(database.directory);
  chownSync(own.key, uid, gid);
  chmodSync(own.key, 0o600);
  await database.start();
  const open = (mode, env, host = '127.0.0.1') => {
    const SLUICE_DATABASE_URL = `${database.url.replace('127.0.0.1', host)}?sslmode=${mode}`;
    return withInstallation(databaseSetting({ SLUICE_DATABASE_URL, ...env }), ({ id }) => id);
  };

  t.match(await open('verify-full', { ...trust, ...showing(client) }), /^[\w-]{36}$/);
  await t.rejects(open('verify-full', trust), /client certificate/);
  for (const mode of ['prefer', 'require', 'verify-ca'])
    await t.rejects(open(mode, showing(client)), /certificate/, mode);
  await t.rejects(open('require', { ...trust, ...showing(client) }, 'localhost'), {
    code: 'ERR_TLS_CERT_ALTNAME_INVALID',
  });

  const isEncrypted = async (query) => {
    const sql = connect({ url: database.url.replace(/\w+$/, `template1${query}`) }, { purpose: 'test', max: 1 });
    return (await sql`select ssl from pg_stat_ssl where pid = pg_backend_pid()`.finally(() => sql.end()))[0].ssl;
  };
  t.ok(await isEncrypted(''), 'with no sslmode, it takes the TLS that is offered');
  await t.rejects(isEncrypted('?sslmode=disable'), /no encryption/);
});
