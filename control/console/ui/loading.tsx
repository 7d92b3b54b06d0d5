import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { SluiceHttpError } from 'sluice-store';
import { codeOf, messageOf } from '../../../shared/errors.js';
import { askToSignIn, isVisitor, leaveIfSignedOut, needsSignIn } from '../session.js';
import { changes, noteChange } from '../store.js';

export interface Loading<Data> {
  data?: Data;
  error?: unknown;
}

/** Loads again after each change, when `version` differs, and every `everyMs`. What it has stays on show meanwhile. */
export function useLoad<Data>(load: () => Promise<Data>, { everyMs = 0, version = 0 } = {}): Loading<Data> {
  const [state, setState] = useState<Loading<Data>>({});
  const changeCount = changes.use();
  useEffect(() => {
    const stopped = new AbortController();
    let timer: ReturnType<typeof setTimeout> | undefined;
    async function run(): Promise<void> {
      const news = await load().then(
        (data) => ({ data, error: undefined }),
        (error: unknown) => ({ error }),
      );
      if (stopped.signal.aborted) return;
      leaveIfSignedOut(news.error);
      setState((before) => ({ ...before, ...news }));
      if (everyMs > 0) timer = setTimeout(() => void run(), everyMs);
    }
    void run();
    return () => {
      stopped.abort();
      clearTimeout(timer);
    };
  }, [changeCount, version]);
  return state;
}

/** An error as it is shown. It can be passed to another tab. */
export interface Trouble {
  message: string;
  requestId?: string | undefined;
}

export function troubleOf(error: unknown): Trouble {
  const { serverMessage, requestId }: Partial<SluiceHttpError> = error instanceof SluiceHttpError ? error : {};
  return { message: serverMessage ?? messageOf(error), requestId };
}

export function Alert({ message, requestId, children }: Trouble & { children?: ComponentChildren }): VNode {
  return (
    <div class="failure" role="alert">
      <p>{message}</p>
      {requestId && (
        <small>
          Request <code>{requestId}</code>
        </small>
      )}
      {children}
    </div>
  );
}

export function Failure({ error, children }: { error: unknown; children?: ComponentChildren }): VNode {
  if (!isVisitor() || !needsSignIn(error)) return <Alert {...troubleOf(error)}>{children}</Alert>;
  return (
    <p class="empty">
      This is not public.{' '}
      <button type="button" class="link" onClick={askToSignIn}>
        Sign in to see it.
      </button>
    </p>
  );
}

export function Loaded<Data>({
  of: { data, error },
  children,
}: {
  of: Loading<Data>;
  children: (data: Data) => ComponentChildren;
}): VNode {
  return (
    <>
      {error !== undefined && (
        <Failure error={error}>
          <button type="button" onClick={noteChange}>
            Try again
          </button>
        </Failure>
      )}
      {data !== undefined
        ? children(data)
        : error === undefined && (
            <p class="loading" role="status">
              Loading…
            </p>
          )}
    </>
  );
}

export async function collect<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const all: Item[] = [];
  for await (const item of items) all.push(item);
  return all;
}

/** For `catch`: an error with one of these codes gives nothing. */
export function ignoring(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (codes.includes(codeOf(error) ?? '')) return undefined;
    throw error;
  };
}
