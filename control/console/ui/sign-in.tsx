import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { go, link } from '../place.js';
import { api, browseAsVisitor, hasPublicRepository, noteHowSignedIn, signIn } from '../session.js';
import { startSignOn } from '../single-sign-on.js';
import type { FormValues } from './form-values.js';
import { Field, Form } from './form.js';
import { Failure } from './loading.js';

export function CodeToPaste({ answer }: { answer: URLSearchParams }): VNode {
  return (
    <main class="sign-in card">
      <h1>Finish in your terminal</h1>
      <p>
        Paste this code where <code>sluice login</code> asks for it. Give it to nobody else, since it signs them in as
        you.
      </p>
      <textarea
        aria-label="Code"
        readOnly
        rows={6}
        value={String(answer)}
        onFocus={({ currentTarget }) => currentTarget.select()}
      />
    </main>
  );
}

export function SignIn({ error }: { error: unknown }): VNode {
  const [byKey, setByKey] = useState(false);
  const [providers, setProviders] = useState<string[]>([]);
  const [hasPublic, setHasPublic] = useState(false);
  useEffect(() => {
    void hasPublicRepository().then(setHasPublic);
    // Whatever keeps this from answering is shown when the user tries to sign in.
    api.getSignInOptions().then(
      (options) => setProviders(options.providers),
      () => undefined,
    );
  }, []);
  function browse(): void {
    go(link('repositories'));
    browseAsVisitor();
  }
  async function submit(values: FormValues): Promise<void> {
    const body = { name: values.text('name'), password: values.exact('password') };
    noteHowSignedIn(byKey ? 'key' : 'password');
    await signIn(byKey ? values.text('key') : (await api.logIn({ body })).token);
  }
  return (
    <main class="sign-in card">
      <h1>Sign in to Sluice</h1>
      {error !== undefined && <Failure error={error} />}
      {providers.map((name) => (
        <Form verb={`Continue with ${name}`} onSubmit={() => startSignOn(name)} />
      ))}
      <Form key={byKey} verb="Sign in" onSubmit={submit}>
        {byKey ? (
          <Field
            name="key"
            label="API key"
            secret="off"
            required
            hint="On a new installation it is in admin.token, in the data directory."
          />
        ) : (
          <>
            <Field name="name" label="Name" required />
            <Field name="password" label="Password" secret="current-password" required />
          </>
        )}
      </Form>
      <button class="link" onClick={() => setByKey(!byKey)}>
        {byKey ? 'Use a password' : 'Use an API key'}
      </button>
      {hasPublic && (
        <button class="link" onClick={browse}>
          Browse what is public
        </button>
      )}
    </main>
  );
}
