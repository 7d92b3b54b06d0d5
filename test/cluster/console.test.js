import t from 'tap';
import { openBrowser } from '#test/browser.js';
import { startCluster } from '#test/cluster.js';
import { walkMainPaths } from '#test/console-paths.js';
import { addressOf, startRelay } from '#test/relay.js';

t.test("the console's main paths work on S3, with its connections spread over two gateways", async (t) => {
  const cluster = await startCluster(t);
  const gateways = [cluster, await cluster.addGateway()].map(({ url }) => addressOf(url));
  const { port } = await startRelay({ host: '127.0.0.1', port: 0 }, ...gateways);
  t.match(cluster.store, /^s3:/);
  await walkMainPaths(t, await openBrowser(t, `http://127.0.0.1:${port}`), cluster);
});
