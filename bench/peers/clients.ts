import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { SLUICE } from '../../ops/instance.js';
import { shell } from '../../ops/processes/programs.js';
import { type Comparison, mibPerSecond } from './comparison.js';
import { expect, timeUpload } from './large-files.js';
import { type PeerSetup, withScratch } from './setup.js';
import { startTus, uploadToTus } from './tus.js';

const PUT_TARGET = 0.8;
/** An upload is hashed four times, so 0.3 of the speed of hashing meets the target whatever the peer does. */
const PUT_SHARE_OF_HASHING = 0.3;

/** The `sluice` command from its start to its exit, beside what its users would otherwise script. */
export async function clientComparisons(setup: PeerSetup): Promise<Comparison[]> {
  const { directory, log, sluice, large, adopt } = setup;
  const tus = adopt(await startTus(join(directory, 'tus'), log));
  const env = {
    SLUICE_BASE_URL: sluice.url,
    SLUICE_TOKEN: sluice.token,
    XDG_STATE_HOME: directory,
    NODE: process.execPath,
    SLUICE,
    FILE: large.file,
    OUT: join(directory, 'downloaded'),
    URL: `${sluice.url}/api/v1/repositories/releases/raw/large`,
  };

  async function run(script: string, expected = '', REPOSITORY = ''): Promise<void> {
    const output = await shell(script, { ...env, REPOSITORY });
    for (const text of [large.sha256, expected]) expect(output, text);
  }

  function put(repository: string): Promise<number> {
    const script = '"$NODE" "$SLUICE" put "$FILE" "$REPOSITORY/large" --json';
    return timeUpload(setup, large.size, () => run(script, '"created": true', repository));
  }

  async function download(script: string, expected?: string): Promise<number> {
    const rate = await mibPerSecond(large.size, () => run(script, expected));
    await rm(env.OUT);
    await shell('sync');
    return rate;
  }

  return [
    {
      work: '`sluice put`, hashed, durable and verified',
      unit: 'MiB/s',
      target: PUT_TARGET,
      ours: () => withScratch(setup, put),
      peer: {
        name: '@tus/server and `sync`, or 3/8 of SHA-256 if slower',
        run: async () => Math.min(await uploadToTus(tus, setup), (large.hashRate * PUT_SHARE_OF_HASHING) / PUT_TARGET),
      },
    },
    {
      work: '`sluice get`, hashed and durable',
      unit: 'MiB/s',
      target: 0.7,
      ours: () => download('"$NODE" "$SLUICE" get releases/large "$OUT" --json', '"downloaded": true'),
      peer: {
        name: 'curl, tee and `openssl sha256` in a pipe',
        run: () => download('curl -fsS -H "Authorization: Bearer $SLUICE_TOKEN" "$URL" | tee "$OUT" | openssl sha256'),
      },
    },
  ];
}
