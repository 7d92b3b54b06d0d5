import { Argument, type Command } from 'commander';
import { Action } from '../../shared/api/access.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { parseLocation } from '../arguments.js';
import { isPathName, parsePackageName } from '../artifact-name.js';
import { EXIT } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';

function parsePlace(text: string): { repository: string; path?: string; package?: string } {
  if (isPathName(text)) {
    const { repository, path } = parseLocation(text);
    return path === '' ? { repository } : { repository, path };
  }
  const { repository, ...name } = parsePackageName(text.replace(/@.*/s, ''));
  return { repository, package: formatIdentity(name) };
}

async function explain(
  context: Context,
  name: string,
  right: Action,
  place: string,
  { stage }: { stage?: string },
): Promise<Outcome> {
  const query = { name, action: right, stage, ...parsePlace(place) };
  const { api } = await context.connect();
  const value = await api.explainRight(query, { signal: context.signal });
  const verdict = `${name} ${value.allowed ? 'may' : 'may not'} ${right} ${place}${stage === undefined ? '' : ` in the stage ${stage}`}`;
  return {
    value,
    lines: [verdict, ...value.reasons.map((reason) => `  ${reason}`)],
    exitCode: value.allowed ? EXIT.done : EXIT.notAuthorised,
  };
}

export function addExplainCommand(program: Command): void {
  program
    .command('explain')
    .summary('explain why a principal may or may not do something')
    .description('Explain why a principal may or may not do something. If it may not, the exit code is 4.')
    .argument('<principal>', 'yourself, or for an admin anyone')
    .addArgument(new Argument('<right>', 'what it wants to do').choices(Action.options))
    .argument('<place>', 'REPO, REPO/PATH or REPO:[GROUP/]NAME')
    .option('--stage <stage>', 'with promote: also the group that this stage requires')
    .addHelpText(
      'after',
      examples(
        'sluice explain ci upload releases/builds/app.zip',
        'sluice explain ci promote releases:web/shop --stage prod',
      ),
    )
    .action(action(explain));
}
