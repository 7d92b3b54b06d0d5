import { join } from 'node:path';
import { BUCKET, startCeph } from '../../ops/drills/ceph.js';
import type { Section } from '../../ops/figures.js';
import { shell } from '../../ops/processes/programs.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { GiB } from '../../shared/limits.js';
import { startInstance } from '../../ops/instance.js';
import { compare, mibPerSecond } from './comparison.js';
import { expect } from './large-files.js';
import { ROUNDS, sectionOf } from './peers.js';
import { writeLargeFile } from '../load/large-file.js';
import { RELEASES } from './setup.js';

const AS_SLUICE = 'curl -fsS -H "Authorization: Bearer $TOKEN" "$SLUICE_URL"';
const AS_S3 =
  'curl -fsS --aws-sigv4 aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" -H "x-amz-content-sha256: UNSIGNED-PAYLOAD" "$S3_URL"';

/** A gateway in front of Ceph, beside curl reading the same bytes from Ceph as one object. */
export function s3(): Promise<Section> {
  return withWorkspace(async (workspace) => {
    const { directory, log, adopt } = workspace;
    const ceph = await startCeph(workspace);
    const sluice = adopt(
      await startInstance(join(directory, 'sluice'), log, {
        env: { ...ceph.env, SLUICE_STORE: `s3://${BUCKET}/store` },
      }),
    );
    const { file, size, sha256 } = await writeLargeFile(join(directory, 'large'), GiB);
    const env = {
      ...ceph.env,
      FILE: file,
      TOKEN: sluice.token,
      SLUICE_URL: `${sluice.url}${RELEASES}/raw/large`,
      S3_URL: `${ceph.env.AWS_ENDPOINT_URL}/${BUCKET}/large`,
    };
    for (const curl of [AS_SLUICE, AS_S3])
      expect(await shell(`${curl} -T "$FILE" >/dev/null; ${curl} | openssl sha256`, env), sha256);

    const get = (curl: string) => (): Promise<number> =>
      mibPerSecond(size, async () =>
        expect(await shell(`${curl} -o /dev/null -w "%{size_download}"`, env), String(size)),
      );
    const peer = { name: 'curl straight from Ceph', run: get(AS_S3) };
    const result = await compare(
      { work: 'Large GET from S3', unit: 'MiB/s', target: 0.6, ours: get(AS_SLUICE), peer },
      ROUNDS,
    );
    return sectionOf([result], [await shell('radosgw --version | cut -d " " -f 1-3')]);
  });
}
