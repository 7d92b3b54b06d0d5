import { SluiceError } from '../../shared/errors.js';
import { type Answer, MAX_BATCH_ITEMS } from '../../shared/internal/call.js';
import { MiB } from '../../shared/limits.js';

const MAX_BATCH_CHARACTERS = 2 * MiB;
const MAX_GATHERING_TURNS = 3;
const MAX_WAITING = 16_384;

interface Waiter<Value> {
  resolve: (value: Value) => void;
  reject: (error: unknown) => void;
}

interface Asked<Value> {
  key: string;
  json: string;
  waiters: Waiter<Value>[];
}

/**
 * Sends the questions that arrive while one call is in flight together in the next, identical ones merged. None
 * joins a call that began before it arrived, so an answer is never older than its question.
 */
export class Batcher<Question, Value> {
  /** In order of arrival. */
  #waiting = new Map<string, Asked<Value>>();
  #waiters = 0;
  #running = false;

  /** `send` takes a JSON array, and answers its items in order. */
  constructor(private readonly send: (batch: string) => Promise<Answer<Value>[]>) {}

  /** Questions with the same `key` must be the same. One that is at hand spares the merged ones their JSON. */
  ask(question: Question, key = JSON.stringify(question)): Promise<Value> {
    return new Promise((resolve, reject) => {
      if (this.#waiters >= MAX_WAITING) throw new SluiceError('overloaded', 'The gateway is busy. Try again shortly.');
      const same = this.#waiting.get(key);
      if (same) same.waiters.push({ resolve, reject });
      else this.#waiting.set(key, { key, json: JSON.stringify(question), waiters: [{ resolve, reject }] });
      this.#waiters++;
      if (!this.#running) this.#startSoon();
    });
  }

  /** Goes on gathering while each turn of the event loop brings more: a call costs as much as ten questions. */
  #startSoon(seen = 0, turn = 0): void {
    this.#running = true;
    setImmediate(() => {
      if (turn < MAX_GATHERING_TURNS && this.#waiters > seen) this.#startSoon(this.#waiters, turn + 1);
      else void this.#sendNext();
    });
  }

  /** The first questions, while `fits` says so. */
  #take(fits: (count: number, characters: number) => boolean): Asked<Value>[] {
    const taken: Asked<Value>[] = [];
    let characters = 0;
    for (const asked of this.#waiting.values()) {
      if (!fits(taken.length, characters)) break;
      characters += asked.json.length;
      this.#waiters -= asked.waiters.length;
      taken.push(asked);
    }
    // A Map that lives long keeps what was deleted from it until a full collection.
    if (this.#waiters === 0) this.#waiting = new Map();
    else for (const { key } of taken) this.#waiting.delete(key);
    return taken;
  }

  async #sendNext(): Promise<void> {
    const batch = this.#take((count, characters) => count < MAX_BATCH_ITEMS && characters <= MAX_BATCH_CHARACTERS);
    const backlog = this.#waiting.size;
    try {
      const answers = await this.send(`[${batch.map(({ json }) => json).join(',')}]`);
      for (const [index, { waiters }] of batch.entries()) settle(waiters, answers[index]);
    } catch (error) {
      // Those that did not fit have waited just as long. They fail too, so no wait lasts beyond two calls.
      const failed = [...batch, ...this.#take((count) => count < backlog)];
      for (const waiter of failed.flatMap(({ waiters }) => waiters)) waiter.reject(error);
    }
    if (this.#waiting.size > 0) this.#startSoon();
    else this.#running = false;
  }
}

function settle<Value>(waiters: readonly Waiter<Value>[], answer: Answer<Value> | undefined): void {
  if (!answer) throw new Error('Control left a question unanswered');
  if ('value' in answer) for (const waiter of waiters) waiter.resolve(answer.value);
  else for (const waiter of waiters) waiter.reject(SluiceError.fromFailure(answer.failure));
}
