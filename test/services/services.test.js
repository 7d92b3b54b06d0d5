import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { bootContainer } from '#test/container.js';
import { eventually } from '#test/processes.js';

const { root, run, must } = await bootContainer(t);
const MAIN = 'http://127.0.0.1:8470';
const RAW = '/api/v1/repositories/releases/raw';
const ADMIN = { SLUICE_BASE_URL: MAIN, SLUICE_TOKEN_FILE: '/var/lib/sluice/admin.token' };
const curl = (url, key = ADMIN.SLUICE_TOKEN_FILE) => `curl -fsS -H "Authorization: Bearer $(cat ${key})" ${url}`;
const show = (unit, property) => must(`systemctl show --value --property ${property} ${unit}`);
const logOf = (unit) => must(`journalctl --output=cat --unit ${unit}`);
const holds = (what, script, env) => eventually(what, async () => (await run(script, env)).status === 0);
const ready = (url) => holds(`${url} is ready`, `curl -fs ${url}/health/ready`);

async function crash(unit) {
  const before = await show(unit, 'InvocationID');
  await must(`kill -9 ${await show(unit, 'MainPID')}`);
  await eventually(`${unit} is back`, async () => (await show(unit, 'InvocationID')) !== before);
}

/** Stops the unit during a slow download, which must still arrive whole. */
async function stopsWithDrain(t, unit, url, key) {
  await must('rm -f /tmp/slow');
  const download = run(`${curl(`${url}${RAW}/large`, key)} --limit-rate 8M -o /tmp/slow && cmp /tmp/slow /large`);
  await holds('the download has begun', 'test -s /tmp/slow');
  await must(`systemctl stop ${unit}`);
  t.has(await download, { status: 0 }, 'the download ends whole');
  t.equal(await show(unit, 'Result'), 'success');
}

await must('head -c 32M /dev/urandom > /large');

t.test('the server starts, is back after a crash, and stops with a drain', async (t) => {
  const failed = await run('sluice service install server', { SLUICE_LOG_LEVEL: 'loud' });
  t.match(failed, { status: 1, stderr: /SLUICE_LOG_LEVEL/ }, 'a start that fails shows why');
  const settings = {
    SLUICE_LOG_LEVEL: 'info',
    SLUICE_POSTGRES_BIN: '/usr/lib/postgresql/15/bin',
    SLUICE_BACKUP_VAULT: '/mnt/vault',
    SLUICE_TOKEN: 'mine',
  };
  t.match(await must('sluice service install server', settings), /is running/);
  t.equal(await must('stat -c %a /etc/sluice/sluice.env; grep -c mine /etc/sluice/sluice.env || true'), '600\n0');
  t.equal(await must('systemctl is-enabled sluice; stat -c %U /var/lib/sluice/admin.token'), 'enabled\nsluice');
  await must('sluice put /large releases/', ADMIN);
  const files = () =>
    must('cat /etc/sluice/sluice.env /etc/systemd/system/sluice.service; systemctl is-enabled sluice');
  const before = await files();
  t.has(await run('sluice service install server --listen 8470x', { SLUICE_TLS_CERT: 'absent' }), { status: 1 });
  await ready(MAIN);
  t.equal(await files(), before, 'a mistaken second run changes nothing');
  await holds('there is a backup', 'sluice backup status | grep complete', ADMIN);

  await crash('sluice');
  await ready(MAIN);
  await stopsWithDrain(t, 'sluice', MAIN);
  t.equal((await run('pgrep -u sluice')).status, 1, 'nothing is left running');
});

t.test(
  'after an upgrade of the system, it names the old PostgreSQL, and with that upgrades its database',
  async (t) => {
    await must(`
    sed -i /POSTGRES_BIN/d /etc/sluice/sluice.env
    echo "work_mem = 9MB" >> /var/lib/sluice/postgres/postgresql.conf
    mv /usr/lib/postgresql/15 /usr/lib/postgresql/gone`);
    for (const command of ['serve', 'backup create /tmp/vault'])
      t.match(await run(`sluice ${command} --data /var/lib/sluice`), {
        status: 1,
        stderr: /apt-get install postgresql-15,.*Keep 17/,
      });
    await must('mv /usr/lib/postgresql/gone /usr/lib/postgresql/15');
    const versions = () => must('cat /var/lib/sluice/postgres*/PG_VERSION | sort | xargs');

    await must('mv /usr/lib/postgresql/17/bin/pg_dump /tmp; systemctl start sluice');
    await ready(MAIN);
    t.equal(await versions(), '15', 'an upgrade that fails leaves the old version running, and nothing else');
    t.match(await logOf('sluice'), /pg_dump.*cannot upgrade PostgreSQL/);

    await must(`
    mv /tmp/pg_dump /usr/lib/postgresql/17/bin; systemctl stop sluice; cd /var/lib/sluice
    mv postgres elsewhere; ln -s elsewhere postgres; systemctl start sluice`);
    await ready(MAIN);
    t.match(await logOf('sluice'), /is a link or a mount point/);
    await must('systemctl stop sluice; cd /var/lib/sluice; rm postgres; mv elsewhere postgres; systemctl start sluice');
    await holds('pg_upgrade runs', 'pgrep pg_upgrade');
    await must('systemctl kill --signal=KILL sluice');
    await holds('it has upgraded', 'test -d /var/lib/sluice/postgres-15');
    await ready(MAIN);
    t.equal(await versions(), '15 17');
    t.equal(await must('psql -Ath /var/lib/sluice/postgres -U sluice postgres -c "show work_mem"'), '9MB');

    await must(
      'systemctl stop sluice; mv /var/lib/sluice/postgres /var/lib/sluice/postgres.upgraded; systemctl start sluice',
    );
    await ready(MAIN);
    await t.resolves(must(`${curl(`${MAIN}${RAW}/large`)} | cmp - /large`), 'a crash between the renames is finished');
    await t.resolves(must('sluice verify', ADMIN));
  },
);

t.test('a site starts, is back after a crash, and stops with a drain', async (t) => {
  const site = 'http://127.0.0.1:8480';
  const { secret } = JSON.parse(await must('sluice site create branch --json', ADMIN));
  await must('sluice service install site --listen 127.0.0.1:8480 --cache "/srv/a cache"', {
    SLUICE_ORIGIN_URL: MAIN,
    SLUICE_SITE_KEY: secret,
  });
  await must(`${curl(`${site}${RAW}/large`)} | cmp - /large`);
  t.not(await must('ls "/srv/a cache"'), '');
  await crash('sluice-site');
  await ready(site);
  await stopsWithDrain(t, 'sluice-site', site);
  await must('sluice service remove site --yes');
  t.equal(await show('sluice-site', 'LoadState'), 'not-found');
});

t.test(
  "a watcher from the client in one file follows its stage through a crash and the server's restart",
  async (t) => {
    const release = (version) =>
      must(
        `mkdir -p /tmp/shop; echo ${version} > /tmp/shop/version; cd /tmp
      sluice pack shop --name shop --version ${version}; sluice publish shop-${version}.upack releases
      sluice stage put releases:shop@${version} prod`,
        ADMIN,
      );
    const runs = (version) =>
      holds(`${version} runs`, `grep -qx ${version} /opt/shop/current/version && grep -q ${version} /tmp/ran`);
    await release('1.0.0');
    const RUN = `printf '%s\\n' "$SLUICE_VERSION" '\\ "%i" $HOME \${HOME};' \\\n> /tmp/ran`;
    await must(
      `${curl(`${MAIN}/client/sluice.cjs`)} -o /usr/local/lib/sluice.cjs
    node /usr/local/lib/sluice.cjs service install watcher releases shop --stage prod --to /opt/shop --run "$RUN"`,
      { ...ADMIN, RUN },
    );
    await runs('1.0.0');
    t.equal(await must('cat /tmp/ran'), '1.0.0\n\\ "%i" $HOME ${HOME};', 'the command arrives as it was typed');
    const again = 'sluice service install watcher releases shop --stage prod --to';
    t.match(await run(`${again} /srv/shop`, ADMIN), { status: 5, stderr: /--name/ });
    t.match(await run(`${again} /opt/shop`, { SLUICE_BASE_URL: MAIN, SLUICE_TOKEN: 'wrong' }), {
      status: 1,
      stderr: /unknown or was revoked/,
    });

    await crash('sluice-install@shop');
    await must('systemctl restart sluice');
    await ready(MAIN);
    await release('1.1.0');
    await runs('1.1.0');
    await must('systemctl stop sluice-install@shop sluice');
    t.equal(await show('sluice-install@shop', 'Result'), 'success');
  },
);

t.test("a cluster's units wait for a late database, are back after a crash, and stop with a drain", async (t) => {
  const units = ['control', 'gateway', 'backup'].map((role) => `sluice-${role}.service`);
  const env = {
    SLUICE_DATABASE_URL: 'postgres://sluice:password@127.0.0.1:5439/sluice',
    SLUICE_STORE: '/srv/cluster/store',
    SLUICE_BACKUP_VAULT: '/srv/cluster/vault',
    SLUICE_CLUSTER_SECRET: 'a-secret-of-sixteen-signs',
    SLUICE_CONTROL_URL: 'http://127.0.0.1:8471',
    SLUICE_ROLE_PASSWORD: 'password',
  };
  for (const unit of units) {
    writeFileSync(join(root, 'etc/systemd/system', unit), readFileSync(`ops/deploy/${unit}`));
    const lines = Object.entries(env).map((pair) => `${pair.join('=')}\n`);
    writeFileSync(join(root, 'etc/sluice', unit.replace(/sluice-(\w+).*/, '$1.env')), lines.join(''));
  }
  await must(
    `pg_createcluster 17 late --port 5439 --encoding UTF8; systemctl start postgresql@17-late
    runuser -u postgres -- psql -p 5439 -v ON_ERROR_STOP=1 < /opt/sluice/ops/deploy/database.sql
    install -d -o sluice /srv/cluster; cd /srv/cluster; runuser -u sluice -- sluice init
    systemctl stop postgresql@17-late; systemctl daemon-reload; systemctl start ${units.join(' ')}`,
    env,
  );
  for (const unit of units)
    await eventually(`${unit} says what it waits for`, async () => /waiting/.test(await logOf(unit)));
  await must('systemctl start postgresql@17-late');
  await ready(MAIN);
  for (const unit of units) t.equal(await show(unit, 'NRestarts'), '0', `${unit} has waited`);

  const admin = { ...ADMIN, SLUICE_TOKEN_FILE: '/srv/cluster/admin.token' };
  await must('sluice repo create releases; sluice put /large releases/', admin);
  for (const unit of units) await crash(unit);
  await ready(MAIN);
  await holds('there is a backup', 'sluice backup now; sluice backup status | grep complete', admin);
  await stopsWithDrain(t, 'sluice-gateway', MAIN, admin.SLUICE_TOKEN_FILE);
  await must(`systemctl restart ${units.join(' ')}`);
  await ready(MAIN);
});
