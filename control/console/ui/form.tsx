import { type ComponentChildren, createContext, type Ref, type TargetedSubmitEvent, type VNode } from 'preact';
import { useContext, useId, useState } from 'preact/hooks';
import { SluiceHttpError } from 'sluice-store';
import { z } from 'zod';
import { SluiceError } from '../../../shared/errors.js';
import { FieldError, FormValues } from './form-values.js';
import { Alert, Failure } from './loading.js';

/** What is wrong with a form's fields, by their names. */
const Problems = createContext<ReadonlyMap<string, string>>(new Map());

const Refusal = z.object({ problems: z.array(z.object({ field: z.string(), message: z.string() })) });

/** A field is named as the API names it, but for the objects around it. A problem within its list or its JSON is its own too. */
function placeProblem(fields: string[], path: string, message: string): [field: string | undefined, text: string] {
  const whole = fields.find((name) => `.${path.replace(/\[\d+]$/, '')}`.endsWith(`.${name}`));
  const outer = fields.find((name) => name === /^\w+/.exec(path)?.[0]);
  return whole && (whole === outer || !outer) ? [whole, `This ${message}.`] : [outer, `${path} ${message}.`];
}

/** Empty unless each problem belongs to a field of this form, so that none goes unseen. */
function problemsOf(error: unknown, form: HTMLFormElement): Map<string, string> {
  const fields = [...form.querySelectorAll<HTMLInputElement>('.field [name]')].map(({ name }) => name);
  const isRefusal = error instanceof SluiceHttpError || error instanceof SluiceError;
  const listed = Refusal.safeParse(isRefusal && error.details).data?.problems ?? [];
  const found =
    error instanceof FieldError
      ? [[error.field, error.message] as const]
      : listed.map(({ field, message }) => placeProblem(fields, field, message));
  const placed = found.flatMap(([field, text]) => (field && fields.includes(field) ? [[field, text] as const] : []));
  return new Map(placed.length === found.length ? placed : []);
}

interface FieldProps {
  name: string;
  label: string;
  value?: string | number | null | undefined;
  hint?: string | undefined;
  required?: boolean;
  /** For a select. An empty option is shown as `placeholder`. */
  options?: readonly string[];
  /** For a text that may also be something else. */
  suggestions?: readonly string[];
  placeholder?: string;
  rows?: number;
  secret?: 'off' | 'current-password' | 'new-password';
}

export function Field({
  name,
  label,
  value,
  hint,
  required = false,
  options,
  suggestions,
  placeholder = '',
  rows,
  secret,
}: FieldProps): VNode {
  const id = useId();
  const defaultValue = String(value ?? '');
  const problem = useContext(Problems).get(name);
  const common = {
    ...{ id, name, required },
    'aria-invalid': problem !== undefined,
    'aria-describedby': problem ? `${id}-problem` : hint && `${id}-hint`,
  };
  const typed = { ...common, defaultValue, placeholder, spellcheck: false };
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {options ? (
        <select {...common}>
          {options.map((option) => (
            <option value={option} selected={option === defaultValue}>
              {option || placeholder}
            </option>
          ))}
        </select>
      ) : rows ? (
        <textarea {...typed} rows={rows} />
      ) : secret ? (
        <input {...typed} type="password" autocomplete={secret} />
      ) : (
        <input {...typed} type="text" autocapitalize="off" list={suggestions && `${id}-list`} />
      )}
      {suggestions && (
        <datalist id={`${id}-list`}>
          {suggestions.map((each) => (
            <option value={each} />
          ))}
        </datalist>
      )}
      {problem && (
        <small id={`${id}-problem`} class="problem" role="alert">
          {problem}
        </small>
      )}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

export function Check({
  name,
  label,
  value = false,
}: {
  name: string;
  label: string;
  value?: boolean | undefined;
}): VNode {
  return (
    <label class="check">
      <input type="checkbox" name={name} defaultChecked={value} /> {label}
    </label>
  );
}

interface FormProps {
  verb: string;
  onSubmit: (values: FormValues) => unknown;
  onCancel?: (event: Event) => void;
  /** Shown when someone else's change has come first. */
  whenStale?: ComponentChildren;
  formRef?: Ref<HTMLFormElement>;
  look?: 'danger' | 'inline' | undefined;
  children?: ComponentChildren;
}

/** Where the server can say what changed, it does. Its words about headers are for programs. */
function Conflict({ error, children }: { error: SluiceHttpError; children: ComponentChildren }): VNode {
  const plain = error.details?.header === undefined ? error.serverMessage : undefined;
  return (
    <Alert message={plain ?? 'Someone has changed this since you looked, so your change was not made.'}>
      {children}
      <p>Close this, and begin again from how it is now.</p>
    </Alert>
  );
}

interface FormState {
  isBusy?: true;
  error?: unknown;
  problems?: Map<string, string>;
}

export function Form({ verb, onSubmit, onCancel, whenStale, formRef = null, look, children }: FormProps): VNode {
  const [{ isBusy, error, problems = new Map<string, string>() }, setState] = useState<FormState>({});
  // The form holds the state that it was opened with, so it would be refused again.
  const isStale = error instanceof SluiceHttpError && error.status === 412;
  async function submit(event: TargetedSubmitEvent<HTMLFormElement>): Promise<void> {
    event.preventDefault();
    if (isBusy ?? isStale) return;
    const form = event.currentTarget;
    setState({ isBusy: true });
    try {
      await onSubmit(new FormValues(form));
      setState({});
    } catch (error) {
      setState({ error, problems: problemsOf(error, form) });
    }
  }
  return (
    <form ref={formRef} class={look} aria-busy={isBusy} onSubmit={(event) => void submit(event)}>
      <Problems.Provider value={problems}>{children}</Problems.Provider>
      {isStale ? (
        <Conflict error={error}>{whenStale}</Conflict>
      ) : (
        error !== undefined && problems.size === 0 && <Failure error={error} />
      )}
      <div class="buttons">
        {onCancel && (
          <button type="button" onClick={onCancel}>
            {isStale ? 'Close' : 'Cancel'}
          </button>
        )}
        {!isStale && <button class="primary">{verb}</button>}
      </div>
    </form>
  );
}
