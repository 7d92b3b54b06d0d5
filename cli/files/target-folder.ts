import { lstat, mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf, unlessMissing } from '../../shared/errors.js';
import { CliError } from '../exit.js';
import { foldName } from '../../shared/portable-names.js';
import { checkLocalName, unusableName } from './local-names.js';

async function identityOf(path: string): Promise<string | undefined> {
  const seen = await unlessMissing(lstat(path, { bigint: true }));
  return seen && `${seen.dev}:${seen.ino}`;
}

/** A local folder that takes files under names from the server: never outside itself, and never one over another. */
export class TargetFolder {
  /** By folded name, in the order of their calls. */
  readonly #earlier = new Map<string, { relative: string; settled: Promise<unknown> }[]>();

  constructor(private readonly root: string) {}

  /** Calls `write` with the local path for `relative`, once every earlier file that could be in its way has settled. */
  place<Value>(relative: string, write: (path: string) => Promise<Value>): Promise<Value> {
    const key = foldName(relative);
    const lookalikes = this.#earlier.get(key) ?? [];
    const ancestors = [...key.matchAll(/\//g)].flatMap(({ index }) => this.#earlier.get(key.slice(0, index)) ?? []);
    const placing = Promise.all([...lookalikes, ...ancestors].map(({ settled }) => settled))
      .then(() => this.#prepare(relative, lookalikes))
      .then(write)
      .catch((error: unknown) => {
        if (codeOf(error) === 'ENAMETOOLONG') throw unusableName('is too long for this disk');
        if (codeOf(error) === 'EINVAL' || codeOf(error) === 'EILSEQ') throw unusableName('is refused by this disk');
        throw error;
      });
    this.#earlier.set(key, [...lookalikes, { relative, settled: placing.catch(() => undefined) }]);
    return placing;
  }

  async #prepare(relative: string, lookalikes: { relative: string }[]): Promise<string> {
    let folder = this.root;
    for (const name of checkLocalName(relative).split('/').slice(0, -1)) {
      folder = join(folder, name);
      await mkdir(folder).catch((error: unknown) => {
        if (codeOf(error) !== 'EEXIST') throw error;
      });
      const seen = await lstat(folder);
      if (seen.isDirectory()) continue;
      const kind = seen.isSymbolicLink() ? 'a link, which could lead elsewhere' : 'a file';
      throw new CliError('conflict', `It belongs in the folder ${folder}, but that is ${kind}.`);
    }

    // The disk is asked whether two names are one, since that can differ from folder to folder.
    const path = join(this.root, relative);
    for (const other of lookalikes) {
      const identity = await identityOf(path);
      if (identity !== undefined && identity === (await identityOf(join(this.root, other.relative)))) {
        throw new CliError('conflict', `On this disk it is the same file as ${other.relative}.`);
      }
    }
    return path;
  }
}
