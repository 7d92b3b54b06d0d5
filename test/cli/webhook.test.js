import t from 'tap';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess } from '#test/http.js';
import { runToEnd } from '#test/processes.js';

const cluster = await startCluster(t, { SLUICE_ALLOWED_TARGETS: '127.0.0.1' });

t.test('a skip with no failing event is refused with the reason that the API gives', async (t) => {
  const { id } = expectSuccess(await cluster.admin.post('/api/v1/webhooks', { url: cluster.url, enabled: false }));
  const env = { SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: cluster.token };
  const { status, stdout, stderr } = await runToEnd(
    process.execPath,
    ['dist/cli/main.js', 'webhook', 'skip', id, '--json'],
    { env },
  );
  t.has({ status, ...JSON.parse(stdout + stderr) }, { status: 5, code: 'conflict', reason: 'not_retryable' });
});

t.test('a test that the receiver refuses ends with an error', async (t) => {
  const url = `${cluster.url}/nowhere`;
  const { id } = expectSuccess(await cluster.admin.post('/api/v1/webhooks', { url, enabled: false }));
  const sluice = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: cluster.token });
  t.match(await sluice.run(['webhook', 'test', id]), { status: 1, stdout: /The receiver answered 4\d\d/ });
});
