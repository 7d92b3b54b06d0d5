import type { Transfer } from '../../shared/api/transfers.js';
import type { UploadTarget } from '../../shared/api/uploads.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { shellWord } from '../../shared/shell.js';
import { CliError } from '../exit.js';
import type { Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';

export const QUIET_HELP = 'print only the token';

function objectOf({ artifact, target }: Transfer): UploadTarget {
  return artifact ?? target ?? { kind: 'package' };
}

export function describeObject(transfer: Transfer): string {
  const object = objectOf(transfer);
  if (object.kind === 'asset') return `${transfer.repository}/${object.path}`;
  const { group = '', name = 'a package', version } = object;
  return `${formatIdentity({ group, name, version })} in ${transfer.repository}`;
}

/** `-g` keeps curl from reading brackets as a pattern, and `./` from reading a name as stdin or stdout. */
function curlLine(transfer: Transfer, token: string, url: string): string {
  const object = objectOf(transfer);
  const name =
    object.kind === 'asset'
      ? object.path.slice(object.path.lastIndexOf('/') + 1)
      : `${[object.name, object.version].filter(Boolean).join('-')}.upack`;
  const file = [transfer.action === 'download' ? '-o' : '-T', `./${name}`];
  return ['curl', '-fg', '--retry', '5', '-H', `Authorization: Bearer ${token}`, ...file, url].map(shellWord).join(' ');
}

/** The result of a command that got a token. */
export function issued(context: Context, transfer: Transfer, quiet = false): Outcome {
  const { id, action, token, url, expiresAt = '' } = transfer;
  if (token === undefined || url === undefined) {
    throw new CliError('conflict', `The token has expired already. Run: sluice transfer renew ${id} --ttl 1h`);
  }
  const curl = curlLine(transfer, token, url);
  if (!quiet) {
    context.status.note(`The transfer ${id} may ${action} ${describeObject(transfer)} until ${formatTime(expiresAt)}.`);
  }
  return { value: { ...transfer, curl }, lines: quiet ? [token] : [token, curl] };
}
