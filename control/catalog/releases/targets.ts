import { createHash } from 'node:crypto';
import type { PendingQuery, Row } from 'postgres';
import { isName } from '../../../shared/api/fields.js';
import { objectOf } from '../../../shared/api/grant-scope.js';
import { operations } from '../../../shared/api/operations.js';
import type { Target } from '../../../shared/api/rollouts.js';
import { SerialBatcher } from '../../../shared/node/batcher.js';
import { formatIdentity, packageKey } from '../../../shared/packages/identity.js';
import { type Handler, handler } from '../../identity/index.js';
import type { Database, Queries } from '../../platform/index.js';
import { guard, SEE } from '../locate.js';
import { checkPackageName } from '../packages.js';
import { findRepositories, type RepositoryRow, visibleRepository, withRules } from '../repositories.js';
import { declaredStage } from './gates.js';
import { rankOf, topicOf } from './rollouts.js';

// Tells an agent which version it should run. A change wakes all of a stage's watchers at once, so they share their reads.

const QUESTIONS_AT_ONCE = 250;

interface Question {
  repository: string;
  key: string;
  stage: string;
  /** The ids of the versions that the host has. */
  held: string[];
}

type Staged = NonNullable<Target['artifact']>;

interface Facts {
  isUsed: boolean;
  served: Staged | null;
  rollout: { artifact: Staged; cutoff: number; isHalted: boolean } | null;
  quarantined: string[];
}

interface Answers {
  repositories: Map<string, RepositoryRow>;
  factsOf: (question: Question) => Facts | undefined;
}

async function readFacts(sql: Queries, asked: Question[]): Promise<Answers> {
  const keyOf = ({ repository, key, stage, held }: Question): string => [repository, key, stage, ...held].join(' ');
  const questions = [
    ...new Map(asked.filter(({ repository }) => isName(repository)).map((each) => [keyOf(each), each])).values(),
  ];
  const staged = (id: PendingQuery<Row[]>, staging: PendingQuery<Row[]>): PendingQuery<Row[]> => sql`(
    select json_build_object('id', a.id, 'version', a.version, 'size', b.size::text, 'sha256', b.sha256, 'staging', ${staging}::text)
    from artifacts a join blobs b on b.id = a.blob_id where a.id = ${id})`;
  const [repositories, rows] = await Promise.all([
    findRepositories(
      sql,
      questions.map(({ repository }) => repository),
    ),
    sql<(Question & Facts)[]>`
      select q.repository, q.key, q.stage, q.held::text[], t.stage is not null as is_used,
        ${staged(sql`t.served_id`, sql`(select position from stages where artifact_id = t.served_id and stage = q.stage)`)} as served,
        (select json_build_object('artifact', ${staged(sql`o.artifact_id`, sql`o.staging`)}, 'cutoff', o.cutoff, 'isHalted', o.halted is not null)
          from rollouts o where o.package_id = p.id and o.stage = q.stage) as rollout,
        array(select id::text from unnest(q.held) held (id)
          where (select status = 'quarantined' and package_id = p.id from artifacts where id = held.id)) as quarantined
      from json_to_recordset(${JSON.stringify(questions)}::text::json) as q (repository text, key text, stage text, held uuid[])
        left join lateral (
          select id from packages where repository_id = (select id from repositories where name = q.repository) and key = q.key limit 1) p on true
        left join lateral (select * from stage_states where package_id = p.id and stage = q.stage limit 1) t on true`,
  ]);
  const facts = new Map(rows.map((row) => [keyOf(row), row]));
  return { repositories, factsOf: (question) => facts.get(keyOf(question)) };
}

/** A halted rollout gains no host, and loses none. */
function targetOf({ served, rollout, quarantined }: Facts, rank: number, running: string | null): Target {
  const isInRollout = rollout && rank <= rollout.cutoff && (!rollout.isHalted || running === rollout.artifact.id);
  const artifact = isInRollout ? rollout.artifact : served;
  const answer = [artifact?.id, artifact?.staging, quarantined[0] === running, ...quarantined].join(' ');
  const cursor = createHash('sha256').update(answer).digest('base64url');
  return { artifact, quarantined, cursor: cursor.slice(0, 22) };
}

const NOTHING: Facts = { isUsed: false, served: null, rollout: null, quarantined: [] };
const batchers = new WeakMap<Database, SerialBatcher<Question, Answers>>();

function ask(database: Database, question: Question): Promise<Answers> {
  const batcher =
    batchers.get(database) ??
    new SerialBatcher((questions: Question[]) => readFacts(database.reads, questions), { maxItems: QUESTIONS_AT_ONCE });
  batchers.set(database, batcher);
  return batcher.add(question);
}

export const targetHandler: Handler = handler(operations.getTarget, async (call, database) => {
  const { params, query, signal } = call;
  const { group, name, stage, host, after, waitSeconds } = query;
  checkPackageName(query);
  const running = query.running?.toLowerCase() ?? null;
  const held = [running ?? [], query.kept ?? []].flat().map((id) => id.toLowerCase());
  const question = { repository: params.repository, key: packageKey(query), stage, held };
  let isFirst = true;

  async function read(): Promise<Target> {
    const { repositories, factsOf } = await ask(database, question);
    const caller = isFirst ? call.caller : await call.authenticateAgain();
    const repository = visibleRepository(caller, params.repository, repositories);
    const what = `package ${formatIdentity({ group, name })}`;
    guard({ caller, repository, actions: SEE }, objectOf({ kind: 'package', group, name }), what);
    const facts = factsOf(question) ?? NOTHING;
    if (isFirst && !facts.isUsed)
      declaredStage(await database.read(caller.id, (sql) => withRules(sql, repository)), stage);
    isFirst = false;
    return targetOf(facts, rankOf(query, host), running);
  }
  const wait = { waitMs: waitSeconds * 1000, signal };
  return database.signals.until(topicOf({ ...params, ...query }), wait, read, ({ cursor }) => cursor !== after);
});
