import { copyFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { shell } from '../programs.js';
import { type Comparison, mibPerSecond } from './comparison.js';
import type { Stage } from './stage.js';

function expect(actual: string, expected: string): void {
  if (!actual.includes(expected)) throw new Error(`Expected ${expected}, and got ${actual}`);
}

export async function largeFileComparisons({ sluice, nginx, large }: Stage): Promise<Comparison[]> {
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
      ours: (round) => mibPerSecond(large.size, async () => expect(await put(`${raw}/put-${round}`), large.sha256)),
      peer: {
        name: 'nginx WebDAV and `sync`, or SHA-256 if slower',
        async run(round) {
          const stored = join(nginx.root, `put-${round}`);
          const rate = await mibPerSecond(large.size, async () => {
            await put(`${nginx.url}/put-${round}`);
            await shell('sync "$FILE"', { FILE: stored });
          });
          await rm(stored);
          await shell('sync');
          return Math.min(rate, large.hashRate);
        },
      },
    },
  ];
}
