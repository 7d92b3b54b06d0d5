import { Id } from '../../shared/api/fields.js';
import { objectOf } from '../../shared/api/grant-scope.js';
import { damaged } from '../../shared/errors.js';
import { parseInput } from '../../shared/input.js';
import type { Answer } from '../../shared/internal/call.js';
import { type Deferred, type Located, lookup, Question, slowLookup } from '../../shared/internal/lookup.js';
import {
  type ArtifactRow,
  type AssetRow,
  blobOf,
  findArtifact,
  findArtifacts,
  findAsset,
  findCurrentAssets,
  findRepositories,
  locateAsset,
  locateById,
  locateVersion,
  modifiedOfSelector,
  quarantined,
  type RepositoryAccess,
  type RepositoryRow,
  resolveVersion,
  showArtifact,
  type VersionRow,
  visibleRepository,
} from '../catalog/index.js';
import {
  authenticate,
  authenticateAll,
  type Caller,
  downloadedArtifacts,
  holds,
  passOf,
  requireMoving,
} from '../identity/index.js';
import { answer, type GatewayHandler, gatewayHandler, type Queries } from '../platform/index.js';

/** How many queries of its own one principal may add to a batch that everyone waits for. */
const QUERIES_PER_PRINCIPAL = 8;

/** The ways to find an artifact by each kind of selector. */
interface Finders {
  asset: typeof findAsset;
  version: typeof resolveVersion;
  byId: typeof findArtifact;
}

class TooSlowForBatch extends Error {}

function defer(): never {
  throw new TooSlowForBatch();
}

const resolveDated: typeof resolveVersion = async (sql, repositoryId, selector, beforeSlowWork) => {
  const modified = await modifiedOfSelector(sql, repositoryId, selector);
  const row = await resolveVersion(sql, repositoryId, selector, beforeSlowWork);
  return row && { ...row, modified };
};

async function locate(
  sql: Queries,
  caller: Caller,
  repository: RepositoryRow,
  { selector }: Question,
  find: Finders,
): Promise<Located> {
  const access: RepositoryAccess = { caller, repository, actions: ['read'] };
  const row = await (selector.by === 'path'
    ? locateAsset(sql, access, selector, find.asset)
    : selector.by === 'package'
      ? locateVersion(sql, access, selector, find.version)
      : locateById(sql, access, selector.id, find.byId));
  const mayInspect = selector.by === 'id' && holds(caller, row.repositoryId, 'promote', objectOf(row));
  if (row.status === 'quarantined' && !mayInspect) throw quarantined(row);
  if (row.damaged) throw damaged('they were found changed or missing');
  if (caller.keyKind !== 'site') downloadedArtifacts.note(row.id);
  return {
    artifact: showArtifact({ ...row, labels: [], statusReason: null }),
    blob: blobOf(row),
    pass: passOf(caller),
    modified: row.modified ?? undefined,
  };
}

async function findArtifactsById(sql: Queries, ids: readonly string[]): Promise<Map<string, ArtifactRow>> {
  const possible = [...new Set(ids)].filter((id) => Id.safeParse(id).success);
  if (possible.length === 0) return new Map();
  const rows = await findArtifacts(sql, possible);
  return new Map(rows.map((row) => [row.id, row]));
}

/** Current revisions and ids cost one query each for the whole batch. Any other name is asked once, however many want it. */
async function batchFinders(sql: Queries, questions: readonly Question[]): Promise<(principalId: number) => Finders> {
  const [currentAsset, byId] = await Promise.all([
    findCurrentAssets(
      sql,
      questions.flatMap(({ repository, selector }) =>
        selector.by === 'path' ? { repository, path: selector.path } : [],
      ),
    ),
    findArtifactsById(
      sql,
      questions.flatMap(({ selector }) => (selector.by === 'id' ? selector.id : [])),
    ),
  ]);
  const spent = new Map<number, number>();
  const revisions = new Map<string, Promise<AssetRow | undefined>>();
  const versions = new Map<string, Promise<VersionRow | undefined>>();

  return (principalId) => {
    function once<Row>(asked: Map<string, Promise<Row>>, name: unknown[], query: () => Promise<Row>): Promise<Row> {
      const key = JSON.stringify(name);
      let row = asked.get(key);
      if (row) return row;
      const count = spent.get(principalId) ?? 0;
      if (count >= QUERIES_PER_PRINCIPAL) defer();
      spent.set(principalId, count + 1);
      asked.set(key, (row = query()));
      return row;
    }
    return {
      asset: async (sql, name, revision) =>
        revision === undefined
          ? currentAsset(name)
          : once(revisions, [name, revision], () => findAsset(sql, name, revision)),
      version: (sql, repositoryId, selector) =>
        once(versions, [repositoryId, selector], () => resolveDated(sql, repositoryId, selector, defer)),
      byId(_sql, repositoryId, id) {
        const row = byId.get(id.toLowerCase());
        return Promise.resolve(row?.repositoryId === repositoryId ? row : undefined);
      },
    };
  };
}

async function answerBatch(sql: Queries, batch: unknown[]): Promise<Answer<Located | Deferred>[]> {
  const parsed = batch.map((item) => Question.safeParse(item).data);
  const questions = parsed.filter((question) => question !== undefined);
  const [callerOf, repositories, findersOf] = await Promise.all([
    authenticateAll(
      sql,
      questions.map((question) => question.credential),
    ),
    findRepositories(
      sql,
      questions.map((question) => question.repository),
    ),
    batchFinders(sql, questions),
  ]);

  async function answerOne(question: Question): Promise<Located | Deferred> {
    const caller = callerOf(question.credential);
    requireMoving(caller);
    const repository = visibleRepository(caller, question.repository, repositories);
    try {
      return await locate(sql, caller, repository, question, findersOf(caller.id));
    } catch (error) {
      if (error instanceof TooSlowForBatch) return { deferredFor: caller.id };
      throw error;
    }
  }
  return Promise.all(
    parsed.map((question, index) => answer(() => answerOne(question ?? parseInput(Question, batch[index], 'request')))),
  );
}

async function answerAlone(sql: Queries, question: Question): Promise<Located> {
  const [caller, repositories] = await Promise.all([
    authenticate(sql, question.credential),
    findRepositories(sql, [question.repository]),
  ]);
  requireMoving(caller);
  const repository = visibleRepository(caller, question.repository, repositories);
  return locate(sql, caller, repository, question, { asset: findAsset, version: resolveDated, byId: findArtifact });
}

/** A batch waits for its slowest item, so it takes only work with a small bound. */
export const lookupHandler: GatewayHandler = gatewayHandler(
  lookup,
  (batch, { lookups }) => answerBatch(lookups, batch),
  { throughFailover: true },
);

export const slowLookupHandler: GatewayHandler = gatewayHandler(
  slowLookup,
  async ({ principalId, questions }, database, gone) => {
    const signal = gone();
    const answers: Answer<Located>[] = [];
    for (const question of questions) {
      if (signal.aborted) break;
      answers.push(await answer(() => database.lookUpSlowly(principalId, (sql) => answerAlone(sql, question))));
    }
    return answers;
  },
  { throughFailover: true },
);
