// What an install must do differently on each system. These rules touch no file, so all of them can be tested anywhere.
import { posix, win32 } from 'node:path';
import { foldName, windowsNameProblem } from '../../../shared/portable-names.js';
import { quote } from '../../../shared/quote.js';

const LONGEST_NAME = 255;

/** Judges a package's paths, one after another, before any is created. */
export class PathRules {
  /** Each path and folder so far, by its folded form. Only where disks ignore case. */
  readonly #spellings: Map<string, string> | undefined;

  constructor(private readonly platform: NodeJS.Platform) {
    this.#spellings = platform === 'win32' ? new Map() : undefined;
  }

  problemOf(segments: readonly string[]): string | undefined {
    const isWindows = this.platform === 'win32';
    for (const [depth, name] of segments.entries()) {
      const length = this.platform === 'linux' && name.isWellFormed() ? Buffer.byteLength(name) : name.length;
      if (length > LONGEST_NAME) return `has a name that is longer than the ${LONGEST_NAME} bytes that a disk allows`;
      const problem = isWindows ? windowsNameProblem(name) : undefined;
      if (problem !== undefined) return problem;
      if (!this.#spellings) continue;
      const path = segments.slice(0, depth + 1).join('/');
      const known = this.#spellings.get(foldName(path)) ?? path;
      if (known !== path) return `differs only in case from ${quote(known)}`;
      this.#spellings.set(foldName(path), path);
    }
    return undefined;
  }
}

export type LinkStep =
  { link: string; target: string; type: 'dir' | 'junction' } | { rename: string; to: string } | { remove: string };

/**
 * The steps that point `current` at a version's folder. Elsewhere one rename does it. Windows renames nothing over a
 * link to a folder, so there `current` is missing for a moment. It gets a junction, which needs no privilege.
 */
export function switchSteps(platform: NodeJS.Platform, root: string, folder: string): LinkStep[] {
  const path = platform === 'win32' ? win32 : posix;
  const [current, next] = [path.join(root, 'current'), path.join(root, '.sluice-next')];
  const rename = { rename: next, to: current };
  if (platform !== 'win32') return [{ remove: next }, { link: next, target: folder, type: 'dir' }, rename];
  return [
    { remove: next },
    { link: next, target: path.resolve(root, folder), type: 'junction' },
    { remove: current },
    rename,
  ];
}

/** Whether a removal failed only because a program has the file open, so that a later install may succeed in it. */
export function isInUse(platform: NodeJS.Platform, code: string | undefined): boolean {
  return code === 'EBUSY' || (platform === 'win32' && ['EPERM', 'EACCES', 'ENOTEMPTY'].includes(code ?? ''));
}

/** Windows keeps no Unix permissions, so they are neither set nor compared there. */
export function hasModes(platform: NodeJS.Platform): boolean {
  return platform !== 'win32';
}
