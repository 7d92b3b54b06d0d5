import { hash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { parseStoreAddress } from '#shared/node/store-address.js';
import { S3Client } from '#shared/node/store/s3/client.js';
import { S3Folder } from '#shared/node/store/s3/folder.js';
import { S3Writer } from '#shared/node/store/s3/writer.js';

/** `refuse` gives a request's status and error code, or nothing for a success. */
async function mockBucket(t, refuse) {
  const requests = [];
  const server = createServer(async (req, res) => {
    const request = { method: req.method, headers: req.headers, body: await buffer(req) };
    requests.push(request);
    const [status = 200, code] = refuse(request) ?? [];
    res.writeHead(status).end(code && `<Error><Code>${code}</Code></Error>`);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  const address = parseStoreAddress('s3://bucket/prefix', 'The store', {
    AWS_ENDPOINT_URL: `http://127.0.0.1:${server.address().port}`,
    AWS_ACCESS_KEY_ID: 'id',
    AWS_SECRET_ACCESS_KEY: 'secret',
  });
  const client = new S3Client(address);
  return { requests, client, folder: new S3Folder(address, client) };
}

t.test('a server may answer 404 to deleting what is not there, but not for the bucket', async (t) => {
  await t.resolves((await mockBucket(t, () => [404, 'NoSuchKey'])).folder.remove('absent'));
  await t.rejects((await mockBucket(t, () => [404, 'NoSuchBucket'])).folder.remove('absent'), /NoSuchBucket/);
});

t.test('a bucket with Object Lock gets checksums, and no other does', async (t) => {
  const isChecked = ({ headers, body }) => headers['x-amz-checksum-sha256'] === hash('sha256', body, 'base64');
  const locked = await mockBucket(t, (request) => (isChecked(request) ? undefined : [400, 'InvalidRequest']));
  const writer = new S3Writer(locked.client, '00000000-0000-4000-8000-000000000000');
  await writer.write(Buffer.from('a piece'));
  await writer.finish();
  await locked.folder.write('a', 'text');
  t.same(locked.requests.map(isChecked), [false, true, true]);

  const refusals = [[400, 'InvalidRequest']];
  const plain = await mockBucket(t, (request) => (isChecked(request) ? [400, 'InvalidArgument'] : refusals.shift()));
  await t.rejects(plain.folder.write('a', 'text'));
  await t.resolves(plain.folder.write('a', 'text'));
});

t.test("a refusal shows the server's code, and is not tried again", async (t) => {
  for (const [status, code, reason, hint = ''] of [
    [400, 'XMinioAdminBucketQuotaExceeded', 'storage_full'],
    [403, 'QuotaExceeded', 'storage_full'],
    [403, 'AccessDenied', 'store_unavailable'],
    [301, 'PermanentRedirect', 'store_unavailable', 'AWS_REGION'],
    [400, 'AuthorizationHeaderMalformed', 'store_unavailable', 'AWS_REGION'],
  ]) {
    const { folder, requests } = await mockBucket(t, () => [status, code]);
    await t.rejects(folder.write('a', 'text'), { reason, message: new RegExp(`${status} ${code}.*${hint}`) });
    t.equal(requests.length, 1);
  }
});
