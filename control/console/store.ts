import { useLayoutEffect, useState } from 'preact/hooks';

/** A value that components outside one tree's branch can follow. */
export class Observable<Value> {
  readonly #listeners = new Set<() => void>();

  constructor(public value: Value) {}

  set(value: Value): void {
    this.value = value;
    for (const listener of this.#listeners) listener();
  }

  /** A hook. */
  use(): Value {
    const [, render] = useState({});
    const rendered = this.value;
    useLayoutEffect(() => {
      const listener = (): void => render({});
      this.#listeners.add(listener);
      if (rendered !== this.value) listener();
      return () => void this.#listeners.delete(listener);
    }, [this]);
    return rendered;
  }
}

/** Counts this page's own changes to the server. Whatever is on show loads again after each. */
export const changes = new Observable(0);

export function noteChange(): void {
  changes.set(changes.value + 1);
}

/** Gives a function that has `work` done after a pause, once for all the calls within that pause. */
export function batched(pauseMs: number, work: () => void): () => void {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      work();
    }, pauseMs);
  };
}

/** For changes that come many a second. */
export const noteChangeSoon = batched(500, noteChange);
