import { type ComponentChildren, isValidElement, type VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { noteChange, Observable } from '../store.js';
import type { FormValues } from './form-values.js';
import { Form } from './form.js';
import { Failure } from './loading.js';
import { TheirEdit } from './their-edit.js';

/** For work that takes a while. */
export interface Running {
  /** Aborts when the user cancels. Work that it has stopped rejects with its reason. */
  signal: AbortSignal;
  report: (progress: string) => void;
}

export interface DialogProps {
  /** On the button that opens the dialog. */
  label: string;
  title?: string;
  /** On the button that carries it out. */
  verb?: string;
  danger?: boolean;
  children?: ComponentChildren;
  /** An element that it resolves with is shown, a `NextStep` is asked, and anything else closes the dialog. */
  run: (values: FormValues, running: Running) => Promise<unknown>;
}

/** A second question in the same dialog, such as a confirmation that depends on the first answer. */
export class NextStep {
  constructor(readonly question: DialogProps) {}
}

interface Asked {
  /** As it was when it opened: a version that its `run` holds is the one that the user saw. */
  first: DialogProps;
  /** Its fields as the page would show them now. */
  fields: Observable<ComponentChildren>;
}

const asked = new Observable<Asked | undefined>(undefined);

export function ask(first: DialogProps, fields = new Observable(first.children)): void {
  asked.set({ first, fields });
}

/** A button that asks for its fields, or for a confirmation, and then changes something. */
export function Ask({ primary, ...question }: DialogProps & { primary?: boolean }): VNode {
  const [fields] = useState(() => new Observable(question.children));
  useLayoutEffect(() => fields.set(question.children));
  return (
    <button class={primary ? 'primary' : question.danger ? 'danger' : undefined} onClick={() => ask(question, fields)}>
      {question.label}
    </button>
  );
}

const UNANSWERED = <p>The server has not answered yet, and may still make the change.</p>;

function Dialog({ first, fields }: Asked): VNode {
  const [dialog, heading] = [useRef<HTMLDialogElement>(null), useRef<HTMLHeadingElement>(null)];
  const [question, setQuestion] = useState(first);
  const [result, setResult] = useState<VNode>();
  const [progress, report] = useState('');
  const running = useRef<AbortController>(undefined);
  const { label, title = label, verb = label, danger, children, run } = question;
  const close = (): void => dialog.current?.close();
  useLayoutEffect(() => dialog.current?.showModal(), []);
  // Another page ends a question. A result stays, since it may be a secret that is shown only once.
  useLayoutEffect(() => {
    const leave = (): void => {
      if (!result && !running.current) close();
    };
    addEventListener('hashchange', leave);
    return () => removeEventListener('hashchange', leave);
  }, [result]);
  // Not a button, or a second Enter would confirm what was not read, or close a secret.
  useLayoutEffect(() => {
    if (result ?? question !== first) heading.current?.focus();
  }, [question, result]);

  async function submit(values: FormValues): Promise<void> {
    const { signal } = (running.current = new AbortController());
    try {
      const outcome = await run(values, { signal, report });
      if (isValidElement(outcome)) setResult(outcome);
      else if (!signal.aborted && outcome instanceof NextStep) setQuestion(outcome.question);
      else if (!signal.aborted || outcome instanceof NextStep) close();
      else setResult(<p>It was too late to cancel. The change was made.</p>);
    } catch (error) {
      if (!signal.aborted) throw error;
      if (error === signal.reason) close();
      else setResult(<Failure error={error} />);
    } finally {
      running.current = undefined;
      report('');
      // Also after a failure: a conflict means that what is on show is out of date.
      noteChange();
    }
  }

  /** A request that has been sent cannot be taken back, so the dialog stays to say how it ended. */
  function cancel(event: Event): void {
    if (!running.current || running.current.signal.aborted) {
      close();
      return;
    }
    event.preventDefault();
    running.current.abort();
    setResult(UNANSWERED);
  }

  return (
    <dialog ref={dialog} aria-labelledby="dialog-title" onClose={() => asked.set(undefined)} onCancel={cancel}>
      <h2 id="dialog-title" ref={heading} tabIndex={(result ?? question !== first) ? -1 : undefined}>
        {title}
      </h2>
      {result ? (
        <>
          <div role="status" onClick={({ target }) => target instanceof HTMLAnchorElement && close()}>
            {result}
          </div>
          <div class="buttons">
            <button class="primary" onClick={close}>
              Done
            </button>
          </div>
        </>
      ) : (
        <Form
          key={question}
          verb={verb}
          look={danger ? 'danger' : undefined}
          onSubmit={submit}
          onCancel={cancel}
          whenStale={<TheirEdit before={first.children} now={fields} />}
        >
          {children}
          {progress && <p role="status">{progress}</p>}
        </Form>
      )}
    </dialog>
  );
}

export function DialogHost(): VNode | undefined {
  const now = asked.use();
  return now && <Dialog key={now} {...now} />;
}
