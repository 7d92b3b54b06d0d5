import { readFileSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { createProgram } from '#cli/program.js';
import { freePort } from '#ops/processes/programs.js';
import { makeCertificate } from '#test/certificate.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess } from '#test/http.js';
import { startNginx } from '#test/nginx.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { backUp } from '#test/vaults.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const certificate = makeCertificate();
const sluice = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: cluster.token, SLUICE_CA_FILE: certificate.cert });

async function concerns(env) {
  const { stdout, stderr } = await sluice.run(['doctor', '--json'], { env });
  if (stdout === '') throw new Error(stderr);
  return JSON.parse(stdout).concerns.map(({ check, level, message }) => `${check} ${level}: ${message}`);
}

t.test('a new installation lacks only a backup', async (t) => {
  t.match(await sluice.run(['doctor']), {
    status: 1,
    stdout: /backups +problem +There is no complete backup.\n +Set SLUICE_BACKUP_VAULT/,
  });
  await backUp(cluster, scratchDirectory());
  t.match(await sluice.run(['doctor']), { status: 0, stdout: /proxy +ok\n\n.* has 0 problems and 0 warnings/ });
});

t.test('it names a full store, a quota, an old backup, and a gateway with another clock or release', async (t) => {
  expectSuccess(await admin.post('/api/v1/repositories', { name: 'small', quotaBytes: '10' }));
  expectSuccess(await admin.put('/api/v1/repositories/small/raw/a', '123456789'));
  await cluster.limit(t, { minFreeBytes: 2 ** 52 });
  await sql`update backups set started_at = now() - interval '50 hours'`;
  // In the future, so that it does not fall silent during the test.
  await sql`
    insert into gateways (id, sequence, seen_at, steady_since, free_bytes, writing, report)
    select gen_random_uuid(), 1, now() + interval '5 minutes', now(), free_bytes, writing,
      jsonb_set(report || '{"name": "other", "controls": 2}', '{process,version}', '"9.9.9"') from gateways`;
  t.teardown(async () => {
    await sql`delete from gateways where report->>'name' = 'other'`;
    await sql`update backups set started_at = now()`;
  });
  t.match(await concerns(), [
    /^server warning: Only 1 of 2 controls/,
    /^space problem/,
    /^space warning: small holds 9 B/,
    /^backups problem: .* 50 hours old/,
    /^clocks problem: The clock of the gateway other is 30\d s behind/,
    /^versions warning: Release 9.9.9 runs on the gateway other/,
  ]);
});

t.test('it passes the example proxy, and names each fault of another', async (t) => {
  async function behind(edits, variables = { SLUICE_TRUSTED_PROXIES: '127.0.0.1' }) {
    const [port, gateway] = [await freePort(), await cluster.addGateway(variables)];
    await startNginx(t, port, gateway.url, certificate, edits);
    const all = await concerns({ SLUICE_BASE_URL: `https://127.0.0.1:${port}` });
    await gateway.stop();
    return all.filter((line) => /^(proxy|tls)/.test(line)).join('\n');
  }
  t.match(await behind([]), /^tls problem: A certificate of 127.0.0.1:\d+ expires in 47 hours.$/);
  t.match(await behind([], {}), /URLs in answers begin with http:.*\n.*proxy at 127.0.0.1 is not trusted/);
  const FAULTS = [
    [
      /buffers uploads/,
      ['proxy_request_buffering off', 'proxy_request_buffering on'],
      ['buffer_size 256k', 'buffer_size 4m'],
    ],
    [/buffers downloads/, ['proxy_buffering off', 'proxy_ignore_headers X-Accel-Buffering']],
    [/rewrites URIs/, ['proxy_pass http://sluice;', 'proxy_pass http://sluice/;']],
    [/compresses/, ['gzip off', 'gzip on; gzip_types *']],
    [/2 MiB does not get through/, ['client_max_body_size 0;', '']],
    [/does not name them/, ['proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;', '']],
    [/choose the request id/, ['proxy_set_header X-Request-Id $request_id;', '']],
  ];
  for (const [found, ...edits] of FAULTS) {
    const lines = (await behind(edits)).split('\n');
    t.match(lines.slice(1), [found]);
    t.equal(lines.length, 2);
  }
});

t.test('it names a missing store, a missing control and a missing server, and needs an admin', async (t) => {
  expectSuccess(await admin.post('/api/v1/principals', { name: 'plain', kind: 'service' }));
  const { secret } = expectSuccess(await admin.post('/api/v1/principals/plain/keys', {}));
  t.equal((await sluice.run(['doctor'], { env: { SLUICE_TOKEN: secret } })).status, 4);
  t.equal((await admin.as('wrong').put('/health/proxy/a', 'x')).status, 401);

  renameSync(join(cluster.store, 'sluice-store.txt'), join(cluster.store, 'gone'));
  await eventually('the store is missed', async () => (await concerns()).some((line) => /^store problem/.test(line)));
  await cluster.stopControl();
  t.match(await sluice.run(['doctor']), { status: 1, stdout: /cannot reach control[^]*backups +not checked/ });
  t.match(await concerns({ SLUICE_BASE_URL: `http://127.0.0.1:${await freePort()}` }), [
    /^server problem: .*nothing listens/,
  ]);
});

t.test('every command that a remedy names exists', async (t) => {
  const text = ['control/upkeep/diagnosis/rules.ts', 'sdk/node/diagnose.ts']
    .map((file) => readFileSync(file, 'utf8'))
    .join();
  const commands = text.match(/(?<="sluice )[a-z -]+(?=")/g);
  const program = await createProgram([]);
  const find = (parent, word) => parent?.commands.find((command) => command.name() === word);
  t.ok(commands.length > 10);
  t.same(
    commands.filter((words) => !words.split(' ').reduce(find, program)),
    [],
  );
});
