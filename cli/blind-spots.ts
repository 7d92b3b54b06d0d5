import type { SluiceClient } from '../sdk/node/client.js';
import { CliError } from './exit.js';
import type { Context } from './run.js';

/**
 * The feed and a search pass over what a caller may not list, and would stay empty with no word. This refuses a
 * repository that is named, and otherwise names those in which the caller has other rights.
 */
export async function checkListRight(context: Context, { api }: SluiceClient, named: readonly string[]): Promise<void> {
  const { name, admin, effectiveGrants: grants } = await api.getCaller({}, context.patiently);
  const listable = new Set(grants.flatMap((grant) => (grant.actions.includes('list') ? grant.repository : [])));
  if (admin || listable.has('*')) return;
  const wanted = new Set(named.length > 0 ? named : grants.map((grant) => grant.repository));
  const hidden = [...wanted].filter((each) => !listable.has(each));
  if (hidden.length === 0) return;
  const lack = `${name} lacks the right "list" in ${hidden.join(', ')}`;
  if (named.length > 0) throw new CliError('forbidden', `${lack}. An admin can grant it.`);
  if (listable.size > 0) context.status.note(`${lack}, so nothing is shown from there.`);
}
