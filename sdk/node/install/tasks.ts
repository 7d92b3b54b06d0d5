/** Work that runs while its caller goes on. Unlike with a queue, nothing waits here: the caller does. */
export class Tasks {
  readonly #running = new Set<Promise<void>>();
  readonly #failures: unknown[] = [];
  readonly #waiting: (() => void)[] = [];

  constructor(private readonly most: number) {}

  /** Gives something to wait for while `most` are running, or once one has failed. */
  add(task: Promise<void>): Promise<void> | undefined {
    const running = task
      .catch((error: unknown) => void this.#failures.push(error))
      .finally(() => {
        this.#running.delete(running);
        this.#waiting.shift()?.();
      });
    this.#running.add(running);
    if (this.#failures.length > 0) return this.finish();
    return this.#running.size < this.most ? undefined : new Promise((resolve) => this.#waiting.push(resolve));
  }

  /** Waits for all, and then throws the first failure. */
  async finish(): Promise<void> {
    await Promise.all(this.#running);
    if (this.#failures.length > 0) throw this.#failures[0];
  }
}
