import { chmodSync, chownSync, readFileSync, statSync } from 'node:fs';
import t from 'tap';
import { withInstallation } from '#control/installation.js';
import { connect } from '#control/platform/connect.js';
import { ControlClient } from '#gateway/cluster/client.js';
import { identify } from '#shared/internal/renewal.js';
import { databaseSetting, gatewaySettings } from '#shared/node/settings.js';
import { makeAuthority } from '#test/certificate.js';
import { startCluster } from '#test/cluster.js';
import { newServer } from '#test/replication.js';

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
