import type { Dispatcher } from 'undici';

export interface Posted {
  status: number;
  text: string;
}

/** One whole exchange. Dispatching spares each call the stream and the AbortController that `request` would make. */
export function post(
  dispatcher: Dispatcher,
  options: Dispatcher.DispatchOptions,
  deadlineMs: number,
  signal?: AbortSignal,
): Promise<Posted> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const chunks: Buffer[] = [];
    let status = 0;
    let running: Dispatcher.DispatchController | undefined;
    let failure: Error | undefined;

    function finish(): void {
      clearTimeout(timer);
      signal?.removeEventListener('abort', giveUp);
    }
    function giveUp(): void {
      failure = new Error(
        signal?.aborted ? 'The call was given up' : `No answer to ${options.path} in ${deadlineMs} ms`,
      );
      finish();
      reject(failure);
      running?.abort(failure);
    }
    const timer = setTimeout(giveUp, deadlineMs);
    signal?.addEventListener('abort', giveUp);

    dispatcher.dispatch(options, {
      onRequestStart(controller) {
        running = controller;
        if (failure) controller.abort(failure);
      },
      onResponseStart: (_controller, statusCode) => (status = statusCode),
      onResponseData: (_controller, chunk) => chunks.push(chunk),
      onResponseEnd() {
        finish();
        resolve({ status, text: Buffer.concat(chunks).toString() });
      },
      onResponseError(_controller, error) {
        finish();
        reject(error);
      },
    });
  });
}
