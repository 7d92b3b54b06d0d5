import { setFlagsFromString } from 'node:v8';
import { CommanderError } from 'commander';
import { codeOf } from '../shared/errors.js';
import { EXIT, exitCodeOf } from './exit.js';
import { createProgram } from './program.js';
import { printError } from './terminal/print.js';

// V8 would let garbage reach four times the live heap: 100 MiB more in a crowded gateway, and 50 in a long export.
setFlagsFromString('--heap-growing-percent=50');

// A failed write of a result is reported to its callback.
process.stdout.on('error', () => undefined);

const args = process.argv.slice(2);
const program = createProgram(args);

try {
  await program.parseAsync(args, { from: 'user' });
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.usage;
  } else {
    // A reader such as `head` closes the pipe on purpose.
    if (codeOf(error) !== 'EPIPE') printError(error, program.opts().json === true);
    process.exitCode = exitCodeOf(error);
  }
}
