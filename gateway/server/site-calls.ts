// The main site's end of the calls that a site's gateway makes.
import { z } from 'zod';
import { SluiceError } from '../../shared/errors.js';
import { parseInput } from '../../shared/input.js';
import type { Answer } from '../../shared/internal/call.js';
import { Question } from '../../shared/internal/lookup.js';
import {
  handedOn,
  siteBlocks,
  type SiteCall,
  siteCheck,
  siteHeartbeat,
  siteKeys,
  siteLookup,
  sitePrincipal,
  siteWanted,
} from '../../shared/internal/sites.js';
import { MiB } from '../../shared/limits.js';
import { FairQueue } from '../../shared/node/fair-queue.js';
import { sealOf } from '../../shared/node/seals.js';
import { blocksIn, CHECKSUM_BYTES, INDEX_PAGE_BYTES, needsBlockIndex } from '../../shared/node/store/block-index.js';
import { segmentAt } from '../../shared/node/store/segments.js';
import { principalOwner } from '../cluster/quota.js';
import { readBody } from '../http/body.js';
import type { Exchange } from '../http/exchange.js';
import type { Gateway } from './gateway.js';
import { patternOf, type Route } from './routes.js';

const MAX_CALL_BYTES = 4 * MiB;
const CONTROL_DEADLINE_MS = 30_000;

/** By site and kind of call, so that a slow one holds up no heartbeat. */
const turns = new FairQueue<string>({ concurrency: Infinity, perKey: 4, maxWaitingPerKey: 64 });

interface Caller {
  name: string;
  key: string;
  /** Whose turn its questions take. */
  owner: string;
}

async function readJson(gateway: Gateway, exchange: Exchange): Promise<unknown> {
  const chunks: Buffer[] = [];
  await readBody(exchange, gateway.settings, (chunk) => {
    chunks.push(chunk);
    return exchange.received > MAX_CALL_BYTES
      ? Promise.reject(new SluiceError('too_large', 'The call is too large.'))
      : undefined;
  });
  try {
    return JSON.parse(Buffer.concat(chunks).toString());
  } catch {
    throw new SluiceError('invalid_json', 'The body is not valid JSON.');
  }
}

function siteRoute<C extends SiteCall>(
  call: C,
  answer: (gateway: Gateway, request: z.output<C['request']>, site: Caller) => Promise<unknown>,
): Route<Gateway> {
  return {
    id: 'site',
    method: 'POST',
    pattern: patternOf(call.path),
    async serve(gateway, exchange) {
      const key = exchange.requireCredential();
      const name = await gateway.sites.nameOf(key);
      exchange.principal = sitePrincipal(name);
      const site = { name, key, owner: principalOwner(exchange.principal) };
      const run = async (): Promise<unknown> =>
        answer(gateway, parseInput<C['request']>(call.request, await readJson(gateway, exchange), 'body'), site);
      exchange.json(200, await turns.run(`${name} ${call.path}`, run), { 'Cache-Control': 'no-store' });
    },
  };
}

function toControl(call: SiteCall): Route<Gateway> {
  const target = { path: handedOn(call).path, response: z.unknown() };
  return siteRoute(call, ({ control }, request, { key }) =>
    control.post(target, JSON.stringify({ siteKey: key, request }), CONTROL_DEADLINE_MS),
  );
}

function answerEach<Item, Value>(
  items: readonly Item[],
  work: (item: Item) => Promise<Value>,
): Promise<Answer<Value>[]> {
  return Promise.all(
    items.map((item) =>
      work(item).then(
        (value) => ({ value }),
        (error: unknown) => ({ failure: SluiceError.from(error).toFailure() }),
      ),
    ),
  );
}

/** It is read from the store, since a site asks again when it finds that a page does not fit the bytes. */
async function pageOfIndex(
  { locator, cache, store, verifier }: Gateway,
  { page, ...question }: z.output<typeof siteBlocks.request>,
  { owner }: Caller,
): Promise<z.output<typeof siteBlocks.response>> {
  const { blob, pass } = await locator.locate(question, JSON.stringify(question), owner);
  const start = page * INDEX_PAGE_BYTES;
  const length = Math.min(INDEX_PAGE_BYTES, blocksIn(blob.size) * CHECKSUM_BYTES - start);
  if (length <= 0 || !needsBlockIndex(blob.size))
    throw new SluiceError('invalid_request', 'The block index has no such page.');
  let checksums = await store.readSidecar(blob.id, 'blocks', start, length);
  if (checksums.length < length) {
    await verifier.recheck(blob, pass.principalId);
    checksums = await cache.indexPage(blob.id, start);
  }
  return { firstKey: segmentAt(await cache.segments(blob), 0).key, checksums: checksums.toString('base64') };
}

export const SITE_ROUTES: Route<Gateway>[] = [
  siteRoute(siteLookup, ({ locator, settings }, questions, { name, owner }) =>
    answerEach(questions, async (given) => {
      const question = parseInput(Question, given, 'request');
      const located = await locator.locate(question, JSON.stringify(question), owner);
      return { ...located, proof: sealOf(settings.clusterSecret, name, located.pass) };
    }),
  ),
  siteRoute(siteCheck, ({ guards }, credentials) => answerEach(credentials, (credential) => guards.check(credential))),
  siteRoute(siteBlocks, pageOfIndex),
  ...[siteHeartbeat, siteWanted, siteKeys].map(toControl),
];
