import { join } from 'node:path';
import { type Section, table, verdict } from '../../ops/figures.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { type Api, type Grant, SluiceClient } from '../../sdk/node/index.js';
import { eachAtOnce } from '../../shared/each.js';
import { startInstance } from '../../ops/instance.js';
import { median } from '../statistics.js';
import { RELEASES } from './setup.js';
import { eachPathInTurn, requestsPerSecond } from './wrk.js';

const GROUPS = 50;
const PATHS = 500;
const ROUNDS = 7;
const SECONDS = 2;
const MOST_COST = 1.1;
const READ: Grant = { repository: 'releases', actions: ['read'] };

async function keyOf(api: Api, name: string, grants: Grant[]): Promise<string> {
  await api.createPrincipal({ body: { name, kind: 'service', grants } });
  return `Authorization: Bearer ${(await api.createKey({ name })).secret}`;
}

/** Each group has a repository of its own and a folder in the shared one. Only the last may read the files. */
async function joinGroups(api: Api, principal: string): Promise<void> {
  for (let index = 1; index <= GROUPS; index++) {
    const name = `team-${index}`;
    await api.createRepository({ body: { name } });
    const grants: Grant[] = [
      { repository: name, actions: ['list', 'read', 'upload'] },
      { repository: 'releases', actions: ['list', 'read'], pathPrefix: name },
    ];
    await api.createGroup({ body: { name, grants } });
    await api.addMember({ name, principal });
  }
}

/** Downloads of one byte are all lookup. The two principals take turns, so that both meet the same machine. */
export function groups(): Promise<Section> {
  return withWorkspace(async ({ directory, log, adopt }) => {
    const sluice = adopt(await startInstance(join(directory, 'sluice'), log));
    const admin = new SluiceClient(sluice.url, () => sluice.token);
    const folder = `team-${GROUPS}`;
    const numbers = Array.from({ length: PATHS }, (_, index) => index + 1);
    await eachAtOnce(numbers, 16, async (number) => {
      await admin.put('releases', `${folder}/${number}`, new Blob(['x']));
    });
    const [alone, member] = [await keyOf(admin.api, 'alone', [READ]), await keyOf(admin.api, 'member', [])];
    await joinGroups(admin.api, 'member');

    const results = [];
    for (const connections of [1, 50]) {
      const options = { connections, seconds: SECONDS, script: eachPathInTurn(PATHS) };
      const rate = (authorization: string): Promise<number> =>
        requestsPerSecond({ directory, authorization }, `${sluice.url}${RELEASES}/raw/${folder}/`, options);
      const rounds: { alone: number; member: number }[] = [];
      for (let round = 0; round <= ROUNDS; round++)
        rounds.push({ alone: await rate(alone), member: await rate(member) });
      const counted = rounds.slice(1);
      const cost = median(counted.map((round) => round.alone / round.member));
      const rates = (['alone', 'member'] as const).map((who) =>
        Math.round(median(counted.map((round) => round[who]))).toLocaleString('en'),
      );
      const met = cost <= MOST_COST;
      results.push({
        met,
        row: [String(connections), ...rates, cost.toFixed(2), verdict(`at most ${MOST_COST}`, met)],
      });
    }
    const head = ['Connections', 'Lookups/s with one grant', `In ${GROUPS} groups`, 'Cost', 'Target'];
    return {
      lines: table(
        head,
        results.map(({ row }) => row),
      ),
      met: results.every(({ met }) => met),
    };
  });
}
