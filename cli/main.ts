#!/usr/bin/env node
import { Command, CommanderError } from 'commander';
import { messageOf } from '../shared/errors.js';
import { SettingsError } from '../shared/node/settings.js';
import { EXIT } from './exit.js';

const program = new Command('sluice')
  .description('A self-hosted store for UPack packages and ordinary files')
  .option('--json', 'print the result as JSON')
  .option('-y, --yes', 'do not ask before a destructive step')
  .exitOverride();

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.usage;
  } else {
    process.stderr.write(`sluice: ${messageOf(error)}\n`);
    process.exitCode = error instanceof SettingsError ? EXIT.usage : EXIT.other;
  }
}
