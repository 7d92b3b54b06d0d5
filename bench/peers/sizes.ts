import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import PQueue from 'p-queue';
import { shell } from '../../ops/processes/programs.js';
import { KiB, MiB } from '../../shared/limits.js';
import { packageOf } from '../neighbours/samples.js';
import { type Comparison, once } from './comparison.js';
import { curl, expect } from './large-files.js';
import { SYNCED } from './nginx.js';
import { type PeerSetup, RELEASES, withScratch } from './setup.js';
import { eachPathInTurn, requestsPerSecond } from './wrk.js';

const LOAD = { connections: 16, seconds: 2 };

interface Size {
  name: string;
  bytes: number;
  /** Together they hold more than a gateway caches. */
  paths: number;
  getTarget?: number;
  putTarget?: number;
}

const SIZES: Size[] = [
  { name: '64 KiB', bytes: 64 * KiB, paths: 2000 },
  { name: '512 KiB', bytes: 512 * KiB, paths: 1000, getTarget: 0.5 },
  { name: '2 MiB', bytes: 2 * MiB, paths: 250, getTarget: 0.7, putTarget: 0.7 },
  { name: '16 MiB', bytes: 16 * MiB, paths: 32, getTarget: 0.9 },
];

/** Each body differs from the one before, so that none is taken for a repeat. */
function puts(bytes: number, path: string): string {
  return `
    local rest, n = string.rep("x", ${bytes} - 16), 0
    request = function()
      n = n + 1
      local head = wrk.format("PUT", ${path}, nil, ""):gsub("Length: 0", "Length: ${bytes}")
      return head .. string.format("%016d", n) .. rest
    end`;
}

/** Publishes the files, and gives nginx a hard link to each. */
async function publish({ admin, directory, nginx }: PeerSetup, { bytes, paths }: Size): Promise<void> {
  const publications = Array.from(
    { length: paths },
    (_, index) => () => admin.put('releases', `${bytes}/${index + 1}`, new Blob([randomBytes(bytes)])),
  );
  await new PQueue({ concurrency: 8 }).addAll(publications);
  await shell(
    `mkdir "$LINKS"; n=0
    for blob in $(find "$BLOBS" -type f -size ${bytes}c); do ln "$blob" "$LINKS/$((n += 1))"; done
    chmod -R a+r "$LINKS"; sync`,
    { BLOBS: join(directory, 'sluice', 'blobs'), LINKS: join(nginx.root, String(bytes)) },
  );
}

function getComparisons(setup: PeerSetup, size: Size): Comparison[] {
  const published = once(() => publish(setup, size));
  const get = (url: string, script?: string) => async (): Promise<number> => {
    await published();
    return requestsPerSecond(setup, url, { ...LOAD, script });
  };
  const [ours, theirs] = [`${setup.sluice.url}${RELEASES}/raw/${size.bytes}/`, `${setup.nginx.url}/${size.bytes}/`];
  const common = { unit: 'a second', target: size.getTarget };
  const script = eachPathInTurn(size.paths);
  return [
    { work: `${size.name} GET`, ...common, ours: get(`${ours}1`), peer: { name: 'nginx', run: get(`${theirs}1`) } },
    {
      work: `${size.name} GET over ${size.paths.toLocaleString('en')} paths`,
      ...common,
      ours: get(ours, script),
      peer: { name: 'nginx', run: get(theirs, script) },
    },
  ];
}

function putComparisons(setup: PeerSetup, { name, bytes, putTarget }: Size): Comparison[] {
  const { sluice, nginx } = setup;
  return Object.entries({ 'to one path': 'wrk.path', 'to new paths': 'wrk.path .. n' }).map(([where, path]) => {
    const put = (url: string): Promise<number> => requestsPerSecond(setup, url, { ...LOAD, script: puts(bytes, path) });
    return {
      work: `${name} PUT ${where}`,
      unit: 'a second',
      target: putTarget,
      ours: () => withScratch(setup, (repository) => put(`${sluice.url}/api/v1/repositories/${repository}/raw/file`)),
      peer: {
        name: 'nginx',
        run: () =>
          put(`${nginx.url}/${SYNCED}/file`).finally(() =>
            shell('find "$FOLDER" -type f -name "file*" -delete; sync', { FOLDER: join(nginx.root, SYNCED) }),
          ),
      },
    };
  });
}

/** What an agent asks that polls a stage and has its version already. */
function notModifiedComparison(setup: PeerSetup): Comparison {
  const { admin, sluice, nginx } = setup;
  const staged = once(async () => {
    const { id } = await admin.publish('releases', new Blob([packageOf({ name: 'app', version: '1.0.0' })]));
    await admin.api.stageVersion({ repository: 'releases', id, stage: 'prod' });
  });
  const poll = (URL: string) => async (): Promise<number> => {
    await staged();
    const TAG = await curl(setup, '-I -o /dev/null -w "%header{etag}" "$URL"', { URL });
    expect(await curl(setup, '-H "If-None-Match: $TAG" -w "%{http_code}" "$URL"', { URL, TAG }), '304');
    return requestsPerSecond(setup, URL, { ...LOAD, script: `wrk.headers["If-None-Match"] = '${TAG}'` });
  };
  return {
    work: '304 on a stage',
    unit: 'a second',
    ours: poll(`${sluice.url}${RELEASES}/packages/content?name=app&stage=prod`),
    peer: { name: 'nginx', run: poll(`${nginx.url}/large`) },
  };
}

/** The sizes that most packages have. */
export function sizeComparisons(setup: PeerSetup): Comparison[] {
  return [
    ...SIZES.flatMap((size) => getComparisons(setup, size)),
    notModifiedComparison(setup),
    ...SIZES.flatMap((size) => putComparisons(setup, size)),
  ];
}
