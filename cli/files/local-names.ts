import { isStagingName } from '../../sdk/node/downloads/staging.js';
import { assetPathProblem } from '../../shared/asset-path.js';
import { windowsNameProblem } from '../../shared/portable-names.js';
import { CliError } from '../exit.js';

/** Says why a name from the server cannot be a path beneath a local folder. Its length is left to the disk to judge. */
export function localNameProblem(relative: string, platform: NodeJS.Platform): string | undefined {
  const problem = assetPathProblem(relative);
  if (problem !== undefined) return problem;
  for (const name of relative.split('/')) {
    if (isStagingName(name)) return 'ends like the files of an unfinished download';
    const onWindows = platform === 'win32' ? windowsNameProblem(name) : undefined;
    if (onWindows !== undefined) return onWindows;
  }
  return undefined;
}

export function unusableName(problem: string): CliError {
  return new CliError('unusable_name', `The name ${problem}. Download it by itself, and give it another name.`);
}

export function checkLocalName(relative: string): string {
  const problem = localNameProblem(relative, process.platform);
  if (problem !== undefined) throw unusableName(problem);
  return relative;
}
