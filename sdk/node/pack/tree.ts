import { isUtf8 } from 'node:buffer';
import { existsSync, lstatSync, readdirSync, readlinkSync, realpathSync, type Stats } from 'node:fs';
import { join, posix, sep, win32 } from 'node:path';
import { CONTENT_FOLDER, checkEntryName, entryRefusal } from '../../../shared/packages/entries.js';
import { MANIFEST_NAME } from '../../../shared/packages/manifest.js';
import { foldName, windowsNameProblem } from '../../../shared/portable-names.js';
import { quote } from '../../../shared/quote.js';
import { IGNORE_FILE, type PackFilter } from './filter.js';

const FINDER_FILE = '.DS_Store';

export interface TreeOptions {
  filter: PackFilter;
  /** Whether a name in a folder, which is given by its real path, is where the package is written. */
  isOutput: (folder: string, name: string) => boolean;
  outsideLinks: 'follow' | 'skip' | undefined;
}

export interface Item {
  /** Its entry's name. */
  name: string;
  path: string;
  stats: Stats;
  /** Of a symlink. */
  target?: string;
  /** Of a folder: whether nothing in it is packed. */
  isEmpty?: boolean;
}

interface Folder {
  /** Its real path. */
  path: string;
  name: string;
  /** The way to it from the folder that is packed. */
  segments: string[];
  /** How far a symlink in it may go up: to the content's top, or to a folder that was reached through a link. */
  depth: number;
  parent?: Folder;
}

/** One note for many names: the first, and how many more. */
class Tally {
  #first: string | undefined;
  #count = 0;

  add(text: string): void {
    this.#first ??= text;
    this.#count++;
  }

  note(words: string): string[] {
    if (this.#first === undefined) return [];
    return [`${words}: ${this.#first}${this.#count > 1 ? `, and ${this.#count - 1} more` : ''}.`];
  }
}

/** Why a symlink's target lies outside what is packed, as far as its text shows. */
function outsideProblem(target: string, depth: number): string | undefined {
  if (win32.isAbsolute(target)) return 'is an absolute path';
  const stepsUp = posix.normalize(target).split('/').lastIndexOf('..') + 1;
  return stepsUp > depth ? 'is outside the package' : undefined;
}

/** Finds what goes into a package, in order. Its calls are synchronous, since a trip to the thread pool costs more than one takes. */
export class Tree {
  readonly #skipped = new Tally();
  readonly #unportable = new Tally();

  constructor(private readonly options: TreeOptions) {}

  get notes(): string[] {
    return [
      ...this.#skipped.note('Left out symlinks that lead outside'),
      ...this.#unportable.note('This package cannot be installed on Windows'),
    ];
  }

  /** `directory` is a real path. A folder comes after what it holds. */
  async *items(directory: string): AsyncGenerator<Item> {
    const top = { path: directory, name: CONTENT_FOLDER, segments: [], depth: 0 };
    const names = (await this.#list(top)).filter((name) => name !== MANIFEST_NAME);
    const inner = { ...top, path: join(directory, CONTENT_FOLDER), segments: [CONTENT_FOLDER] };
    const isLaidOut =
      names.filter((name) => name !== FINDER_FILE).join('/') === CONTENT_FOLDER &&
      existsSync(join(directory, MANIFEST_NAME)) &&
      lstatSync(inner.path).isDirectory();
    yield* isLaidOut ? this.#walk(inner, await this.#list(inner)) : this.#walk(top, names);
  }

  async #list({ path, name: folderName, segments }: Folder): Promise<string[]> {
    const { isOutput, filter } = this.options;
    const found = readdirSync(path, { encoding: 'buffer', withFileTypes: true })
      .map((entry) => ({ entry, name: entry.name.toString() }))
      .filter(({ name }) => !isOutput(path, name))
      .sort((a, b) => (a.name < b.name ? -1 : 1));
    if (found.some(({ name }) => name === IGNORE_FILE)) await filter.readRules(segments);
    return found.flatMap(({ entry, name }) => {
      if (!filter.keeps([...segments, name], entry.isDirectory())) return [];
      if (isUtf8(entry.name)) return name;
      throw entryRefusal('unsafe_path', `${folderName}/${name}`, 'has a name that is not UTF-8; rename it');
    });
  }

  /** Ends with whether it gave nothing. */
  async *#walk(folder: Folder, names: string[]): AsyncGenerator<Item, boolean> {
    const byFoldedName = new Map<string, string>();
    for (const each of names) {
      const found = this.#inspect(folder, each);
      if (!found) continue;
      const twin = byFoldedName.get(foldName(each));
      const problem = twin === undefined ? windowsNameProblem(each) : `is the same name there as ${quote(twin)}`;
      if (problem !== undefined) this.#unportable.add(`${quote(found.name)} ${problem}`);
      byFoldedName.set(foldName(each), each);
      if (found.stats.isDirectory()) {
        const depth = found.path === join(folder.path, each) ? folder.depth + 1 : 0;
        const inner = { ...found, segments: [...folder.segments, each], depth, parent: folder };
        found.isEmpty = yield* this.#walk(inner, await this.#list(inner));
      }
      yield found;
    }
    return byFoldedName.size === 0;
  }

  #inspect(folder: Folder, each: string): Item | undefined {
    const [path, name] = [join(folder.path, each), `${folder.name}/${each}`];
    checkEntryName(name);
    if (each.includes('\\'))
      throw entryRefusal('unsafe_path', name, 'has a backslash, which unpackers take for a separator; rename it');
    const stats = lstatSync(path);
    if (!stats.isSymbolicLink()) return { name, path, stats };

    const bytes = readlinkSync(path, 'buffer');
    if (!isUtf8(bytes)) throw entryRefusal('unsafe_path', name, 'is a symlink whose target is not UTF-8');
    const target = bytes.toString().replaceAll(sep, '/');
    const problem = outsideProblem(target, folder.depth);
    if (problem === undefined) return { name, path, stats, target };
    const refusal = (why: string): Error =>
      entryRefusal('unsafe_path', name, `is a symlink to ${quote(target)}, which ${why}`);
    if (this.options.outsideLinks === undefined)
      throw refusal(`${problem}; give --outside-links follow to pack what it leads to, or --outside-links skip`);
    if (this.options.outsideLinks === 'skip') {
      this.#skipped.add(quote(name));
      return undefined;
    }

    if (!existsSync(path)) throw refusal('does not exist; remove it, or leave it out with --exclude');
    const real = realpathSync(path);
    for (let above: Folder | undefined = folder; above; above = above.parent)
      if (join(above.path, sep).startsWith(join(real, sep)))
        throw refusal('holds the link itself; leave it out with --exclude');
    const followed = lstatSync(real);
    // The rules saw a link, and some are only for folders.
    const isKept = !followed.isDirectory() || this.options.filter.keeps([...folder.segments, each], true);
    return isKept ? { name, path: real, stats: followed } : undefined;
  }
}
