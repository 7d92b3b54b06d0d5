import { copyFile } from 'node:fs/promises';
import { join } from 'node:path';
import { shell } from '../programs.js';
import { type Comparison, mibPerSecond } from './comparison.js';
import type { Stage } from './stage.js';

function expect(actual: string, expected: string): void {
  if (!actual.includes(expected)) throw new Error(`Expected ${expected}, and got ${actual}`);
}

/**
 * Times an upload of the large file, then drops what it wrote from the page cache. A side that got recycled pages
 * while the other touched fresh ones would seem up to half as fast again on a virtual machine.
 */
export async function timeUpload({ directory, large }: Stage, upload: () => Promise<unknown>): Promise<number> {
  const env = { DIRECTORY: directory };
  await shell('sync; touch "$DIRECTORY/mark"', env);
  const rate = await mibPerSecond(large.size, upload);
  await shell(
    'find "$DIRECTORY" -newer "$DIRECTORY/mark" -size +20M -exec dd if={} iflag=nocache count=0 status=none \\;',
    env,
  );
  return rate;
}

export async function largeFileComparisons(stage: Stage): Promise<Comparison[]> {
  const { sluice, nginx, large } = stage;
  const raw = `${sluice.url}/api/v1/repositories/releases/raw`;
  const env = { AUTH: `Authorization: Bearer ${sluice.token}`, FILE: large.file };
  const put = (URL: string): Promise<string> => shell('curl -fsS -H "$AUTH" -T "$FILE" "$URL"', { ...env, URL });
  const get = (URL: string): Promise<number> =>
    mibPerSecond(large.size, async () => {
      expect(
        await shell('curl -fsS -H "$AUTH" -o /dev/null -w "%{size_download}" "$URL"', { ...env, URL }),
        String(large.size),
      );
    });

  await put(`${raw}/large`);
  await copyFile(large.file, join(nginx.root, 'large'));
  expect(
    await shell('curl -fsS -H "$AUTH" "$URL" | openssl sha256; sync', { ...env, URL: `${raw}/large` }),
    large.sha256,
  );

  return [
    {
      work: 'Large GET',
      unit: 'MiB/s',
      target: 0.6,
      ours: () => get(`${raw}/large`),
      peer: { name: 'nginx with sendfile', run: () => get(`${nginx.url}/large`) },
    },
    {
      work: 'Large PUT, hashed and durable',
      unit: 'MiB/s',
      target: 0.7,
      ours: (round) => timeUpload(stage, async () => expect(await put(`${raw}/put-${round}`), large.sha256)),
      peer: {
        name: 'nginx WebDAV and `sync`, or SHA-256 if slower',
        async run(round) {
          const rate = await timeUpload(stage, async () => {
            await put(`${nginx.url}/put-${round}`);
            await shell('sync "$FILE"', { FILE: join(nginx.root, `put-${round}`) });
          });
          return Math.min(rate, large.hashRate);
        },
      },
    },
  ];
}
