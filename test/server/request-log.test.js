import t from 'tap';
import { SluiceClient } from 'sluice-store/node';
import { eventually } from '#test/processes.js';
import { startServe } from '#test/serve.js';
import { upack } from '#test/zip.js';

t.test('the line of a download names the artifact that was sent', async (t) => {
  const { url, token, logs, stop } = await startServe();
  t.teardown(stop);
  const client = new SluiceClient(url, () => token);
  const { id } = await client.publish('releases', new Blob([upack({ name: 'app', version: '1.0.0' })]));
  const headers = { authorization: `Bearer ${token}` };
  await (await fetch(`${url}/api/v1/repositories/releases/packages/content?name=app`, { headers })).arrayBuffer();
  const [line] = await eventually('it is logged', () => /^.*"GET".*packages\/content.*$/m.exec(logs()));
  t.has(JSON.parse(line), { status: 200, principal: 'admin', artifactId: id });
});
