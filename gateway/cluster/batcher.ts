import { SluiceError } from '../../shared/errors.js';
import { type Answer, MAX_BATCH_ITEMS } from '../../shared/internal/call.js';
import { KiB } from '../../shared/limits.js';
import { SharedQuota } from './quota.js';

/**
 * The weight that one owner may put in a batch while others are asking too. Beside 256 connections of tiny GETs it takes
 * another's GET from 29 ms to 10. It costs the busy one a quarter of its rate, so an owner that is alone fills the batch.
 */
const OWNER_SHARE = 64;
/** For how long others count as asking. */
const CONTENDED_MS = 3000;
const GATHERING_TURNS = { usual: 3, most: 128 };
/** A question takes one of these places for each 8 KiB. */
const WAITING_PLACES = 16_384;

export interface BatchRules<Question> {
  /** Who takes turns. Without it, all questions have one owner. */
  ownerOf?: (question: Question) => string;
  /** A question weighs one for each KiB of its JSON. This is for one that costs control more than that shows. */
  extraWeightOf?: (question: Question) => number;
  /** Of a batch, which bounds how long it keeps control. A heavier question goes alone. */
  maxWeight?: number;
  /** More waiters than this go in two halves, so that control works on one while the gateway uses the other's answers. */
  halvedAbove?: number;
}

interface Waiter<Value> {
  resolve: (value: Value) => void;
  reject: (error: unknown) => void;
}

interface Asked<Value> {
  owner: string;
  key: string;
  json: string;
  weight: number;
  waiters: Waiter<Value>[];
}

interface OwnerQueue<Value> {
  /** In order of arrival. */
  asked: Asked<Value>[];
  byKey: Map<string, Asked<Value>>;
}

interface Answered<Value> {
  waiters: readonly Waiter<Value>[];
  answer: Answer<Value> | undefined;
}

function placesOf({ json }: { json: string }): number {
  return Math.ceil(json.length / (8 * KiB));
}

/** Control answered, but something in the batch made all of it fail. */
function isFaultOfBatch(error: unknown): boolean {
  return error instanceof SluiceError && (error.code === 'internal' || error.code === 'invalid_input');
}

/**
 * Sends the questions that arrive while one call is in flight together in the next, identical ones merged. None
 * joins a call that began before it arrived, so an answer is never older than its question. Owners fill a batch in
 * turns, so one that asks much waits behind its own questions, and keeps nobody else waiting.
 */
export class Batcher<Question, Value> {
  /** By owner, in the order of their turns. None is empty. */
  #queues = new Map<string, OwnerQueue<Value>>();
  readonly #places = new SharedQuota(WAITING_PLACES);
  #arrivals = 0;
  #running = false;
  #waiters = 0;
  #waitersOfLastBatch = 0;
  #lastOwner: string | undefined;
  #contendedUntil = 0;

  /** `send` takes a JSON array, and answers its items in order. */
  constructor(
    private readonly send: (batch: string) => Promise<Answer<Value>[]>,
    private readonly rules: BatchRules<Question> = {},
  ) {}

  /** Questions with the same `key` must be the same. One that is at hand spares the merged ones their JSON. */
  ask(
    question: Question,
    key = JSON.stringify(question),
    owner = this.rules.ownerOf?.(question) ?? '',
  ): Promise<Value> {
    return new Promise((resolve, reject) => {
      const queue = this.#queues.get(owner) ?? { asked: [], byKey: new Map<string, Asked<Value>>() };
      const same = queue.byKey.get(key);
      const asked = same ?? this.#weigh(owner, key, question);
      if (!this.#places.take(owner, placesOf(asked)))
        throw new SluiceError('overloaded', 'Too many of your requests are waiting. Try again shortly.');
      asked.waiters.push({ resolve, reject });
      if (!same) {
        queue.asked.push(asked);
        queue.byKey.set(key, asked);
        this.#queues.set(owner, queue);
      }
      if (owner !== (this.#lastOwner ?? owner)) this.#contendedUntil = performance.now() + CONTENDED_MS;
      this.#lastOwner = owner;
      this.#arrivals++;
      this.#waiters++;
      if (!this.#running) this.#startSoon();
    });
  }

  get #isContended(): boolean {
    return this.#queues.size > 1 || performance.now() < this.#contendedUntil;
  }

  /** Owners that take turns have their batches cut by their shares. */
  get #halvedAbove(): number {
    return this.#isContended ? Infinity : (this.rules.halvedAbove ?? Infinity);
  }

  #weigh(owner: string, key: string, question: Question): Asked<Value> {
    const json = JSON.stringify(question);
    const weight = Math.ceil(json.length / KiB) + (this.rules.extraWeightOf?.(question) ?? 0);
    return { owner, key, json, weight, waiters: [] };
  }

  /**
   * Goes on gathering while each turn of the event loop brings more: a call costs as much as ten questions.
   *
   * Node accepts one connection in each turn, in order of arrival. An owner that connects anew for each request would
   * keep its crowd in the kernel's queue, where others must wait behind it. Gathering for longer, and then
   * answering fewer than have come, draws the crowd in here.
   */
  #startSoon(seen = -1, turn = 0): void {
    this.#running = true;
    setImmediate(() => {
      const turns = GATHERING_TURNS[this.#queues.size === 1 && this.#isContended ? 'most' : 'usual'];
      if (turn < turns && this.#arrivals > seen) this.#startSoon(this.#arrivals, turn + 1);
      else
        void this.#sendNext(
          turn > GATHERING_TURNS.usual && this.#arrivals > seen ? Math.min(OWNER_SHARE, turn / 2) : OWNER_SHARE,
        );
    });
  }

  /** Waiters beyond `most` stay in the queue, and ask again. */
  #takeFirst(queue: OwnerQueue<Value>, asked: Asked<Value>, most = Infinity): Asked<Value> {
    const taken = asked.waiters.length > most ? { ...asked, waiters: asked.waiters.splice(0, most) } : asked;
    if (taken === asked) {
      queue.asked.shift();
      queue.byKey.delete(asked.key);
    }
    this.#places.release(asked.owner, placesOf(asked) * taken.waiters.length);
    this.#waiters -= taken.waiters.length;
    return taken;
  }

  /** One question of each owner, round after round. An owner whose first did not fit leads the next batch. */
  #takeBatch(share: number): Asked<Value>[] {
    const batch: Asked<Value>[] = [];
    const waiters = this.#waiters;
    const rest = waiters - Math.max(this.#halvedAbove, Math.ceil((waiters + this.#waitersOfLastBatch) / 2));
    let room = this.rules.maxWeight ?? MAX_BATCH_ITEMS;
    const turns = [...this.#queues].map(([owner, queue]) => ({ owner, queue, used: 0 }));
    for (let round = turns; round.length > 0;) {
      round = round.filter((turn) => {
        const [next] = turn.queue.asked;
        const most = Math.min(Math.ceil(share - turn.used), this.#waiters - rest);
        if (!next || most <= 0 || (next.weight > room && batch.length > 0)) return false;
        const taken = this.#takeFirst(turn.queue, next, most);
        batch.push(taken);
        room -= next.weight;
        // A merged question costs control nothing, but its answer takes the gateway's time.
        turn.used += Math.max(next.weight, taken.waiters.length);
        return true;
      });
    }
    this.#waitersOfLastBatch = waiters - this.#waiters;
    const left = turns
      .filter(({ queue }) => queue.asked.length > 0)
      .sort((a, b) => Math.sign(a.used) - Math.sign(b.used));
    this.#queues = new Map(left.map(({ owner, queue }) => [owner, queue]));
    return batch;
  }

  async #sendNext(share: number): Promise<void> {
    const batch = this.#takeBatch(this.#isContended ? share : Infinity);
    const backlog = [...this.#queues].map(([owner, queue]) => ({ owner, queue, count: queue.asked.length }));
    try {
      const answers = await this.#answer(batch);
      if (this.#waiters >= this.#halvedAbove / 2) {
        void this.#sendNext(share);
        settleAll(answers);
        return;
      }
      settleAll(answers);
    } catch (error) {
      // Those that did not fit have waited just as long. They fail too, so no wait in an outage lasts beyond two calls.
      fail(batch, error);
      for (const { owner, queue, count } of backlog) {
        fail(
          queue.asked.slice(0, count).map((asked) => this.#takeFirst(queue, asked)),
          error,
        );
        if (queue.asked.length === 0) this.#queues.delete(owner);
      }
    }
    if (this.#queues.size > 0) this.#startSoon();
    else this.#running = false;
  }

  /** Throws only in an outage. A batch that control cannot handle has changed nothing, and each owner's part is sent again alone. */
  async #answer(batch: readonly Asked<Value>[]): Promise<Answered<Value>[]> {
    try {
      const answers = await this.send(`[${batch.map(({ json }) => json).join(',')}]`);
      return batch.map(({ waiters }, index) => ({ waiters, answer: answers[index] }));
    } catch (error) {
      if (!isFaultOfBatch(error)) throw error;
      const owners = new Set(batch.map(({ owner }) => owner));
      if (owners.size === 1) fail(batch, error);
      else for (const owner of owners) settleAll(await this.#answer(batch.filter((asked) => asked.owner === owner)));
      return [];
    }
  }
}

function fail<Value>(questions: readonly Asked<Value>[], error: unknown): void {
  for (const { waiters } of questions) for (const waiter of waiters) waiter.reject(error);
}

function settle<Value>(waiters: readonly Waiter<Value>[], answer: Answer<Value> | undefined): void {
  if (!answer) for (const waiter of waiters) waiter.reject(new Error('Control left a question unanswered'));
  else if ('value' in answer) for (const waiter of waiters) waiter.resolve(answer.value);
  else for (const waiter of waiters) waiter.reject(SluiceError.fromFailure(answer.failure));
}

function settleAll<Value>(all: readonly Answered<Value>[]): void {
  for (const { waiters, answer } of all) settle(waiters, answer);
}
