import { CommanderError } from 'commander';
import { codeOf } from '../shared/errors.js';
import { boundGarbage } from '../shared/node/heap.js';
import { EXIT, exitCodeOf, failureOf } from './exit.js';
import { createProgram } from './program.js';
import { printNote } from './terminal/print.js';

function printError(error: unknown, json: boolean): void {
  const failure = failureOf(error);
  const request = failure.code === 'internal' && failure.requestId ? ` (request ${failure.requestId})` : '';
  printNote(json ? JSON.stringify(failure) : `sluice: ${failure.message}${request}`);
}

async function main(args: string[]): Promise<void> {
  const program = await createProgram(args);
  // Once a flag of V8 has changed, Node compiles each of its own modules anew. So this comes after the loading.
  boundGarbage();
  await program.parseAsync(args, { from: 'user' }).catch((error: unknown) => {
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.usage;
    } else {
      // A reader such as `head` closes the pipe on purpose.
      if (codeOf(error) !== 'EPIPE') printError(error, program.opts().json === true);
      process.exitCode = exitCodeOf(error);
    }
  });
}

// A failed write of a result is reported to its callback.
process.stdout.on('error', () => undefined);

void main(process.argv.slice(2));
