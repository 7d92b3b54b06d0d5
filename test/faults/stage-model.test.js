// Several clients change stages in every way at once. After each step, the stages' histories, their events and their
// records must all say what a download by stage gets. In the steps that one client takes alone, a model says it too.
import fc from 'fast-check';
import t from 'tap';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { upack } from '#test/zip.js';

const STEPS = 400;
const STAGES = ['test', 'prod'];
const VERSIONS = ['1.0.0', '1.1.0', '1.2.0', '2.0.0-rc.1', '2.0.0', '3.0.0'];
const REFUSALS = [
  'served',
  'quarantined',
  'deprecated',
  'nothing_earlier',
  'artifact_not_found',
  'name_taken',
  'precondition_failed',
];

const cluster = await startCluster(t);
const { admin } = cluster;
const second = await cluster.addGateway();
const clients = [];
for (const url of [admin.url, second.url, admin.url])
  clients.push((await admin.principal([], { admin: true })).via(url));

const Move = fc.record({
  kind: fc.constantFrom(
    ...Array(6).fill('stage'),
    'unstage',
    'rollBack',
    'rollBack',
    'delete',
    'undelete',
    'undelete',
    'status',
    'status',
    'status',
    'promote',
    'promote',
    'retention',
  ),
  side: fc.constantFrom(0, 1),
  version: fc.constantFrom(...VERSIONS),
  stage: fc.constantFrom(...STAGES),
  status: fc.constantFrom(null, null, null, 'approved', 'deprecated', 'quarantined'),
  force: fc.boolean(),
  looksBack: fc.constantFrom(null, null, 1, 1, 2),
});

/** What a stage serves, by the manual: a stack, of which the topmost version that is live and not passed over counts. */
function expectedAfter({ kind, version, stage: named, status }, stage, { stack, servable }) {
  const without = stack.filter((each) => each !== version);
  const top = (versions) => versions.find((each) => servable.has(each)) ?? null;
  if (kind === 'delete' || (kind === 'status' && ['deprecated', 'quarantined'].includes(status))) return top(without);
  if (kind === 'status') return stack.find((each) => each === version || servable.has(each)) ?? null;
  if (stage !== named || !['stage', 'unstage', 'rollBack'].includes(kind)) return top(stack);
  return kind === 'stage' ? version : top(kind === 'unstage' ? without : stack.filter((each) => each !== top(stack)));
}

for (const seed of [8470, 31]) {
  t.test(`folding a stage's history gives what a download gets (seed ${seed})`, async (t) => {
    const retention = { versions: { keepLast: 1 }, keepApproved: false };
    const sides = [await admin.repository({ retention }), await admin.repository({ retention })];
    const ids = [new Map(), new Map()];
    for (const version of VERSIONS)
      ids[0].set(
        version,
        expectSuccess(await admin.put(`${sides[0].R}/packages/content`, upack({ name: 'app', version }))).id,
      );
    const tags = new Map();
    const seen = new Set();

    async function take(client, { kind, side, version, stage, status, force, looksBack }) {
      const { R } = sides[side];
      const A = `${R}/artifacts/${ids[side].get(version)}`;
      const tag = looksBack && [...tags.get(`${side} ${stage}`)].at(-looksBack);
      const guard = tag ? { 'if-match': tag } : {};
      const answer = await {
        stage: () => client.put(`${A}/stages/${stage}`, undefined, guard),
        unstage: () => client.delete(`${A}/stages/${stage}`, guard),
        rollBack: () => client.post(`${R}/packages/stages/rollback`, { name: 'app', stage }, guard),
        delete: () => client.delete(`${A}?force=${force}`),
        undelete: () => client.post(`${A}/undelete`),
        status: () => client.put(`${A}/status`, { status, force }),
        promote: () => client.post(`${A}/promote`, { repository: sides[1 - side].name }),
        retention: () => client.post(`${R}/retention/run`),
      }[kind]();
      if (answer.status >= 300 && !REFUSALS.includes(answer.body.reason))
        throw new Error(`${kind} gave ${answer.text}`);
      if (kind === 'promote' && answer.status < 300) ids[1 - side].set(version, answer.body.id);
      seen.add(`${kind} ${outcome(answer)}`).add(answer.body?.deleted > 0 && 'retention deleted');
      return answer.status < 300;
    }

    const told = new Map();
    let cursor = '';
    async function readEvents() {
      for (let more = true; more;) {
        const page = expectSuccess(await admin.get(`/api/v1/events?limit=1000&after=${cursor}`));
        for (const { type, repository, data } of page.items)
          if (type === 'stage.changed')
            told.set(`${repository} ${data.stage}`, [...(told.get(`${repository} ${data.stage}`) ?? []), data]);
        ({ next: cursor, more } = page);
      }
    }

    async function inspect(side, stage) {
      const { R, name } = sides[side];
      const query = `name=app&stage=${stage}`;
      const [download, record, history, entries] = await Promise.all([
        admin.get(`${R}/packages/content?${query}`),
        admin.get(`${R}/packages/stage?${query}`),
        admin.all(`${R}/packages/stages/history?${query}`, 1000),
        admin.all(`${R}/packages/stages?${query}`, 1000),
      ]);
      tags.set(`${side} ${stage}`, (tags.get(`${side} ${stage}`) ?? new Set()).add(record.headers.etag));
      const shifts = [];
      for (const { serves, action, actor } of history.reverse()) {
        seen.add(action);
        if (serves?.id !== shifts.at(-1)?.serves?.id) shifts.push({ serves, action, actor });
        else if (!['staged', 'unstaged'].includes(action)) throw new Error(`A line "${action}" changed nothing`);
      }
      const got = download.headers['x-artifact-id'];
      const events = (told.get(`${name} ${stage}`) ?? []).map(({ serves, action, actor }) => ({
        serves,
        action,
        actor,
      }));
      const agrees =
        [shifts.at(-1)?.serves?.id, record.body.serves?.id].every((id) => id === got) &&
        JSON.stringify(events) === JSON.stringify(shifts);
      if (!agrees)
        throw new Error(`${stage} gives ${got}, against ${JSON.stringify({ record: record.body, shifts, events })}`);
      const servable = entries.filter(({ artifact }) => (artifact.status ?? 'approved') === 'approved');
      return {
        serves: download.headers['x-package-version'] ?? null,
        stack: entries.map(({ artifact }) => artifact.version),
        servable: new Set(servable.map(({ artifact }) => artifact.version)),
      };
    }

    const places = [0, 1].flatMap((side) => STAGES.map((stage) => ({ side, stage })));
    let before = await Promise.all(places.map(({ side, stage }) => inspect(side, stage)));
    const wrong = [];
    for (const moves of fc.sample(fc.oneof(fc.tuple(Move), fc.tuple(Move, Move, Move)), { seed, numRuns: STEPS })) {
      const [wasTaken] = await Promise.all(moves.map((move, index) => take(clients[index], move)));
      await readEvents();
      const after = await Promise.all(places.map(({ side, stage }) => inspect(side, stage)));
      const [move] = moves;
      for (const [index, { side, stage }] of moves.length === 1 ? places.entries() : []) {
        const isReached = wasTaken && (side === move.side || (move.kind === 'status' && move.status === 'quarantined'));
        const expected = isReached ? expectedAfter(move, stage, before[index]) : before[index].serves;
        if (after[index].serves !== expected)
          wrong.push({ move, side, stage, before: before[index], expected, got: after[index].serves });
      }
      before = after;
    }
    t.same(wrong, []);
    const causes = [
      'staged',
      'unstaged',
      'rolled back',
      'deleted',
      'deprecated',
      'quarantined',
      'reinstated',
      'retention deleted',
    ];
    const refusals = ['delete 409 served', 'status 409 served', 'stage 412 precondition_failed'];
    t.same(
      [...causes, ...refusals, 'undelete 200', 'promote 201'].filter((each) => !seen.has(each)),
      [],
      'the run met every case',
    );
    t.same(await cluster.verify(), []);
  });
}
