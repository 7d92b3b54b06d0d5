import { Argument, type Command } from 'commander';
import { adminOperations, type ClassSettings } from '../../shared/api/admin.js';
import { TRAFFIC_CLASSES, type TrafficClass } from '../../shared/traffic.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import { parseLimitFlags, withLimitFlags } from '../limit-flags.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { table } from '../terminal/text.js';

const SETTINGS = adminOperations.updateClass.body;
const HEADER = ['CLASS', 'WEIGHT', 'ADMISSION WAIT'];

function cells({ name, weight, admissionWaitSeconds: seconds }: ClassSettings): string[] {
  return [name, String(weight), seconds === null ? 'as the limits say' : `${seconds} s`];
}

async function list(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listClasses({}, { signal: context.signal }), { header: HEADER, cells });
}

async function set(context: Context, name: TrafficClass, flags: object): Promise<Outcome> {
  const body = parseLimitFlags(SETTINGS, flags);
  if (Object.keys(body).length === 0) throw usageError('Give --weight or --admission-wait-seconds.');
  const { api } = await context.connect();
  const changed = await api.updateClass({ name, body }, { signal: context.signal });
  return { value: changed, lines: table([HEADER, cells(changed)]) };
}

export function addClassCommands(program: Command): void {
  const classes = program
    .command('class')
    .description('show and change the traffic classes')
    .addHelpText('after', examples('sluice class ls', 'sluice class set ci --weight 3 --admission-wait-seconds 120'));
  classes.command('list', { isDefault: true }).alias('ls').description('list the classes').action(action(list));
  withLimitFlags(classes.command('set'), SETTINGS)
    .addArgument(new Argument('<class>', 'its name').choices(TRAFFIC_CLASSES))
    .description('change a class, with effect within about a second')
    .action(action(set));
}
