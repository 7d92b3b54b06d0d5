import { createCipheriv, createHash } from 'node:crypto';
import { lstatSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expectSuccess, sha256 } from './http.js';
import { symlink, zip } from './zip.js';

/** The same seed gives the same bytes. */
export function noise(seed, size) {
  const key = createHash('md5').update(String(seed)).digest();
  return createCipheriv('aes-128-ctr', key, key).update(Buffer.alloc(size));
}

/** A version of the package `app`, with a program, a link, an empty folder and a read-only one. */
export function build(version, more = []) {
  return zip([
    { name: 'upack.json', data: JSON.stringify({ name: 'app', version }) },
    { name: 'package/version', data: version },
    { name: 'package/bin/run', data: `#!/bin/sh\necho ${version}\n`, mode: 0o100755, method: 8 },
    symlink('package/start', 'bin/run'),
    { name: 'package/empty/', mode: 0o40750 },
    { name: 'package/sealed/', mode: 0o40555 },
    { name: 'package/sealed/key', data: 'k', mode: 0o100400 },
    ...more,
  ]);
}

/** What `treeOf` gives for that version. */
export function treeOfBuild(version) {
  return {
    bin: '755/',
    'bin/run': `755 ${sha256(`#!/bin/sh\necho ${version}\n`)}`,
    empty: '750/',
    sealed: '555/',
    'sealed/key': `400 ${sha256('k')}`,
    start: '-> bin/run',
    version: `644 ${sha256(version)}`,
  };
}

/** Each path beneath a folder, with its mode and content. */
export function treeOf(root, folder = '') {
  const tree = {};
  for (const name of readdirSync(join(root, folder))) {
    const path = join(folder, name);
    const [seen, place] = [lstatSync(join(root, path)), join(root, path)];
    const mode = (seen.mode & 0o7777).toString(8);
    if (seen.isSymbolicLink()) tree[path] = `-> ${readlinkSync(place)}`;
    else if (seen.isFile()) tree[path] = `${mode} ${sha256(readFileSync(place))}`;
    else Object.assign(tree, { [path]: `${mode}/` }, treeOf(root, path));
  }
  return tree;
}

/** A repository with these versions of `app`, and a principal that may only read it. */
export async function releases(admin, versions) {
  const { R, name: repository } = await admin.repository();
  const artifacts = {};
  async function publish(version, bytes = build(version)) {
    return (artifacts[version] = expectSuccess(await admin.put(`${R}/packages/content`, bytes)));
  }
  for (const version of versions) await publish(version);
  const A = (version) => `${R}/artifacts/${artifacts[version].id}`;
  return {
    R,
    A,
    repository,
    artifacts,
    publish,
    agent: await admin.principal([{ repository, actions: ['read'] }]),
    stage: async (version, query = '', client = admin) =>
      expectSuccess(await client.put(`${A(version)}/stages/prod?${query}`)),
    quarantine: async (version) => expectSuccess(await admin.put(`${A(version)}/status`, { status: 'quarantined' })),
    status: async () => expectSuccess(await admin.get(`${R}/packages/rollout?name=app&stage=prod`)),
    hosts: () => admin.all(`${R}/packages/rollout/hosts?name=app&stage=prod`, 7),
  };
}
