import { type ComponentChildren, isValidElement, type VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { noteChange, Observable } from '../store.js';
import type { FormValues } from './form-values.js';
import { Form } from './form.js';

export interface DialogProps {
  /** On the button that opens the dialog. */
  label: string;
  title?: string;
  /** On the button that carries it out. */
  verb?: string;
  danger?: boolean;
  children?: ComponentChildren;
  /** An element that it resolves with is shown, a `NextStep` is asked, and anything else closes the dialog. */
  run: (values: FormValues) => Promise<unknown>;
}

/** A second question in the same dialog, such as a confirmation that depends on the first answer. */
export class NextStep {
  constructor(readonly question: DialogProps) {}
}

/** As it was when it opened: a version that its `run` holds is the one that the user saw. */
const asked = new Observable<DialogProps | undefined>(undefined);

/** A button that asks for its fields, or for a confirmation, and then changes something. */
export function Ask({ primary, ...question }: DialogProps & { primary?: boolean }): VNode {
  return (
    <button class={primary ? 'primary' : question.danger ? 'danger' : undefined} onClick={() => asked.set(question)}>
      {question.label}
    </button>
  );
}

function Dialog({ first }: { first: DialogProps }): VNode {
  const [dialog, heading] = [useRef<HTMLDialogElement>(null), useRef<HTMLHeadingElement>(null)];
  const [question, setQuestion] = useState(first);
  const [result, setResult] = useState<VNode>();
  const { label, title = label, verb = label, danger, children, run } = question;
  const close = (): void => dialog.current?.close();
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const isBusy = (): boolean => Boolean(dialog.current?.querySelector('[aria-busy=true]'));
  // Another page ends a question. A result stays, since it may be a secret that is shown only once.
  useLayoutEffect(() => {
    const leave = (): void => {
      if (!result && !isBusy()) close();
    };
    addEventListener('hashchange', leave);
    return () => removeEventListener('hashchange', leave);
  }, [result]);
  // Not a button, or a second Enter would confirm what was not read, or close a secret.
  useLayoutEffect(() => {
    if (result ?? question !== first) heading.current?.focus();
  }, [question, result]);
  async function submit(values: FormValues): Promise<void> {
    // Also after a failure: a conflict means that what is on show is out of date.
    const outcome = await run(values).finally(noteChange);
    if (outcome instanceof NextStep) setQuestion(outcome.question);
    else if (isValidElement(outcome)) setResult(outcome);
    else close();
  }
  return (
    <dialog
      ref={dialog}
      aria-labelledby="dialog-title"
      onClose={() => asked.set(undefined)}
      onCancel={(event) => isBusy() && event.preventDefault()}
    >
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
        <Form key={question} verb={verb} look={danger ? 'danger' : undefined} onSubmit={submit} onCancel={close}>
          {children}
        </Form>
      )}
    </dialog>
  );
}

export function DialogHost(): VNode | undefined {
  const question = asked.use();
  return question && <Dialog key={question} first={question} />;
}
