import { randomUUID } from 'node:crypto';
import { BUCKET } from '#ops/drills/ceph.js';

/** The variables of a new, empty prefix on the Ceph that test/cluster/run.js has started. */
export function s3Variables() {
  if (!process.env.TEST_S3) throw new Error('This test needs Ceph. Run it through "npm run test:cluster".');
  return { ...JSON.parse(process.env.TEST_S3), SLUICE_STORE: `s3://${BUCKET}/${randomUUID()}/store` };
}
