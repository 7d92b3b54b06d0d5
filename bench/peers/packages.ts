import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { shell } from '../../ops/processes/programs.js';
import { SLUICE } from '../../ops/instance.js';
import { type Comparison, mibPerSecond, once } from './comparison.js';
import { curl, expect } from './large-files.js';
import { type PeerSetup, withScratch } from './setup.js';

const MODULES = fileURLToPath(new URL('../../../node_modules', import.meta.url));
/** The checks may add this many times what `unzip -t` takes. */
const UNZIP_SHARE = 1.5;

/** Scripts that fill `$CONTENT`. tap links to a folder outside of `node_modules`, which no package may do. */
const CONTENTS = {
  'small entries': 'cp -a "$MODULES/." "$CONTENT"; rm -f "$CONTENT/@tapjs/test/test-built/node_modules"',
  'large entries': 'cp "$NODE" "$CONTENT"; tar -cf "$CONTENT/modules.tar" -C "$MODULES" .',
};

async function pack({ directory }: PeerSetup, name: string, fill: string): Promise<{ FILE: string; size: number }> {
  const [CONTENT, FILE] = [join(directory, name), join(directory, `${name}.upack`)];
  await shell(
    `mkdir "$CONTENT"; ${fill}
     "$NODE" "$SLUICE" pack "$CONTENT" --name bench --version 1.0.0 --out "$FILE"; rm -r "$CONTENT"; sync`,
    { CONTENT, FILE, MODULES, SLUICE, NODE: process.execPath },
  );
  return { FILE, size: (await stat(FILE)).size };
}

/** Publishing this project's dependencies as a package, beside storing the same bytes unchecked and testing them with `unzip`. */
export function packageComparisons(setup: PeerSetup): Comparison[] {
  return Object.entries(CONTENTS).map(([name, fill]) => {
    const packed = once(() => pack(setup, name, fill));

    async function put(path: string, expected: string): Promise<number> {
      const { FILE, size } = await packed();
      return withScratch(setup, (repository) => {
        const URL = `${setup.sluice.url}/api/v1/repositories/${repository}/${path}`;
        return mibPerSecond(size, async () => expect(await curl(setup, '-T "$FILE" "$URL"', { FILE, URL }), expected));
      });
    }

    async function putAndUnzip(): Promise<number> {
      const { FILE, size } = await packed();
      const unzipRate = await mibPerSecond(size, () => shell('unzip -tq "$FILE"', { FILE }));
      return 1 / (1 / (await put('raw/plain', '"asset"')) + UNZIP_SHARE / unzipRate);
    }

    return {
      work: `PUT of a package with ${name}, all checked`,
      unit: 'MiB/s',
      target: 1,
      ours: () => put('packages/content', '"package"'),
      peer: { name: `A PUT as a file, plus ${UNZIP_SHARE} times \`unzip -t\``, run: putAndUnzip },
    };
  });
}
