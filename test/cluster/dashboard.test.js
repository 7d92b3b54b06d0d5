import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { freePort } from '#ops/processes/programs.js';
import { makeCertificate } from '#test/certificate.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess } from '#test/http.js';
import { eventually, launch } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { SLUICE } from '#test/serve.js';
import { backUp } from '#test/vaults.js';

const { panels } = JSON.parse(readFileSync('ops/deploy/grafana.json', 'utf8'));

t.test('each query of the dashboard gets numbers from a Prometheus that scrapes a gateway', async (t) => {
  const [directory, port, { cert, key }] = [scratchDirectory(), await freePort(), makeCertificate()];
  const cluster = await startCluster(t, {
    SLUICE_STORE: join(directory, 'store'),
    SLUICE_CLIENT_CERT: cert,
    SLUICE_CLIENT_KEY: key,
  });
  const { admin, url, token } = cluster;
  await backUp(cluster, join(directory, 'vault'));
  expectSuccess(await admin.post('/api/v1/repositories', { name: 'full', quotaBytes: '1' }));
  const { secret } = expectSuccess(await admin.post('/api/v1/sites', { name: 'branch' }));
  const site = launch(
    process.execPath,
    [SLUICE, 'gateway', '--site', '--cache', join(directory, 'cache'), '--listen', '127.0.0.1:0'],
    {
      env: { SLUICE_ORIGIN_URL: url, SLUICE_SITE_KEY: secret },
    },
  );
  const job = {
    job_name: 'sluice',
    authorization: { credentials: token },
    static_configs: [{ targets: [new URL(url).host] }],
  };
  writeFileSync(
    join(directory, 'config.yml'),
    JSON.stringify({ global: { scrape_interval: '1s' }, scrape_configs: [job] }),
  );
  const flags = ['--config.file=config.yml', '--storage.tsdb.path=data', `--web.listen-address=127.0.0.1:${port}`];
  const prometheus = launch('prometheus', flags, { cwd: directory });
  t.teardown(() => Promise.all([prometheus.stop(), site.stop()]));
  await eventually('Prometheus is ready', () => /ready to receive web requests/.test(prometheus.output.stderr));

  async function hasNumbers(expr) {
    await admin.put('/api/v1/repositories/releases/raw/a', 'bytes');
    await admin.put('/api/v1/repositories/full/raw/a', 'bytes');
    for (const name of ['a', 'absent']) await admin.get(`/api/v1/repositories/releases/raw/${name}`);
    const query = new URLSearchParams({ query: expr.replaceAll('$__rate_interval', '1m') });
    const { data, error } = await (await fetch(`http://127.0.0.1:${port}/api/v1/query?${query}`)).json();
    if (error) throw new Error(`${expr}: ${error}`);
    return data.result.find(({ value }) => Number.isFinite(Number(value[1])));
  }
  for (const { title, targets } of panels) {
    for (const { expr, legendFormat = '' } of targets) {
      const { metric } = await eventually(`${title} has numbers`, () => hasNumbers(expr));
      const lacking = (legendFormat.match(/(?<=\{\{)\w+/g) ?? []).filter((label) => !(label in metric));
      t.same(lacking, [], title);
    }
  }
});
