import type { Command } from 'commander';
import { CHECKS } from '../../shared/api/diagnosis.js';
import { EXIT } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { counted, table } from '../terminal/text.js';

async function doctor(context: Context): Promise<Outcome> {
  const client = await context.connect(undefined, { impatient: true });
  const { checked, concerns } = await client.diagnose({ signal: context.signal });
  const rows = CHECKS.flatMap((check) => {
    const own = concerns.filter((concern) => concern.check === check);
    if (own.length === 0) return [[check, checked.includes(check) ? 'ok' : 'not checked']];
    return own.flatMap(({ level, message, remedy }) => [
      [check, level, message],
      ['', '', remedy],
    ]);
  });
  const problems = concerns.filter(({ level }) => level === 'problem').length;
  const summary = `${client.baseUrl} has ${counted(problems, 'problem')} and ${counted(concerns.length - problems, 'warning')}.`;
  return {
    value: { baseUrl: client.baseUrl, checked, concerns },
    lines: [...table(rows), '', summary],
    exitCode: problems > 0 ? EXIT.other : EXIT.done,
  };
}

export function addDoctorCommand(program: Command): void {
  program
    .command('doctor')
    .summary('check the installation, and name each problem with its remedy')
    .description(
      "Check the installation and the way to it. It needs an admin's key, and exits with 1 if it finds a problem.",
    )
    .addHelpText(
      'after',
      examples('sluice doctor', 'sluice doctor --base-url https://sluice.example.com --token-file admin.token'),
    )
    .action(action(doctor));
}
