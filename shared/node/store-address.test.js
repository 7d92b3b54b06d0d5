import t from 'tap';
import { storeSetting } from '#shared/node/store-address.js';

const keys = { AWS_ACCESS_KEY_ID: 'id', AWS_SECRET_ACCESS_KEY: 'secret' };
const own = { AWS_ENDPOINT_URL: 'https://ceph.test:7480' };

t.test('a bucket is addressed as its server expects', async (t) => {
  for (const [SLUICE_STORE, env, bucketUrl, prefix] of [
    ['s3://files', {}, 'https://files.s3.us-east-1.amazonaws.com/', ''],
    ['s3://files/a/b/', { AWS_DEFAULT_REGION: 'eu-west-1' }, 'https://files.s3.eu-west-1.amazonaws.com/', 'a/b/'],
    ['s3://my.files/a', { AWS_REGION: 'cn-north-1' }, 'https://s3.cn-north-1.amazonaws.com.cn/my.files/', 'a/'],
    ['s3://files/', own, 'https://ceph.test:7480/files/', ''],
    ['s3://files/a', { ...own, SLUICE_S3_ADDRESSING: 'virtual' }, 'https://files.ceph.test:7480/', 'a/'],
  ])
    t.has(storeSetting({ SLUICE_STORE, ...keys, ...env }), { bucketUrl, prefix });
});

t.test('what could name another place is refused', async (t) => {
  for (const SLUICE_STORE of [
    's3://',
    's3://Files',
    's3://files/a b',
    's3://files/../x',
    's3://files//a',
    'gs://files',
  ])
    t.throws(() => storeSetting({ SLUICE_STORE, ...keys }), /SLUICE_STORE cannot be used/);
  t.throws(
    () => storeSetting({ SLUICE_STORE: 's3://files', AWS_SECRET_ACCESS_KEY: 'secret' }),
    /AWS_ACCESS_KEY_ID is not set/,
  );
});
