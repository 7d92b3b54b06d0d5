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

/**
 * Sends the questions that arrive while one call is in flight together in the next, identical ones merged. None
 * joins a call that began before it arrived, so an answer is never older than its question.
 */
export class Batcher<Question, Value> {
  /** By the question's JSON, in order of arrival. */
  readonly #waiting = new Map<string, Waiter<Value>[]>();
  #waiters = 0;
  #running = false;

  /** `send` takes a JSON array, and answers its items in order. */
  constructor(private readonly send: (batch: string) => Promise<Answer<Value>[]>) {}

  ask(question: Question): Promise<Value> {
    return new Promise((resolve, reject) => {
      if (this.#waiters >= MAX_WAITING) throw new SluiceError('overloaded', 'The gateway is busy. Try again shortly.');
      const json = JSON.stringify(question);
      const same = this.#waiting.get(json);
      if (same) same.push({ resolve, reject });
      else this.#waiting.set(json, [{ resolve, reject }]);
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

  #take(json: string): Waiter<Value>[] {
    const waiters = this.#waiting.get(json) ?? [];
    this.#waiting.delete(json);
    this.#waiters -= waiters.length;
    return waiters;
  }

  #takeBatch(): Map<string, Waiter<Value>[]> {
    const batch = new Map<string, Waiter<Value>[]>();
    let characters = 0;
    for (const json of this.#waiting.keys()) {
      if (batch.size === MAX_BATCH_ITEMS || characters > MAX_BATCH_CHARACTERS) break;
      characters += json.length;
      batch.set(json, this.#take(json));
    }
    return batch;
  }

  async #sendNext(): Promise<void> {
    const batch = this.#takeBatch();
    const backlog = [...this.#waiting.keys()];
    try {
      const answers = await this.send(`[${[...batch.keys()].join(',')}]`);
      for (const [index, waiters] of [...batch.values()].entries()) settle(waiters, answers[index]);
    } catch (error) {
      // Those that did not fit have waited just as long. They fail too, so no wait lasts beyond two deadlines.
      for (const json of backlog) batch.set(json, this.#take(json));
      for (const waiter of [...batch.values()].flat()) waiter.reject(error);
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
