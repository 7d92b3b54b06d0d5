import { z } from 'zod';
import { api, noteHowSignedIn, signIn } from './session.js';

const ATTEMPT = 'sluice.sso';

const Attempt = z.object({ provider: z.string(), state: z.string(), verifier: z.string(), hash: z.string() });

export async function startSignOn(wanted: string): Promise<void> {
  const { url, ...attempt } = await api.startSso({ body: { provider: wanted } });
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ ...attempt, hash: location.hash }));
  location.assign(url);
}

/** The provider's answer, if it has just sent the browser here. It is taken out of the address, and so of the history. */
export function takeAnswer(): URLSearchParams | undefined {
  const answer = new URLSearchParams(location.search);
  if (!answer.has('state')) return undefined;
  history.replaceState(null, '', location.pathname);
  return answer;
}

/** Signs in if this tab began the attempt. Otherwise the command did: it gets the answer at its port, or from the user. */
export async function finishSignOn(answer: URLSearchParams): Promise<'done' | 'to be pasted'> {
  const state = answer.get('state') ?? '';
  const attempt = Attempt.safeParse(JSON.parse(sessionStorage.getItem(ATTEMPT) ?? 'null')).data;
  if (attempt?.state === state) {
    sessionStorage.removeItem(ATTEMPT);
    const { provider, verifier, hash } = attempt;
    const { token } = await api.finishSso({ body: { provider, verifier, answer: String(answer) } });
    noteHowSignedIn('sso');
    if (hash) location.replace(hash);
    await signIn(token);
    return 'done';
  }
  const port = /\.(\d{4,5})$/.exec(state)?.[1];
  if (port === undefined) return 'to be pasted';
  location.replace(`http://127.0.0.1:${port}/?${String(answer)}`);
  return 'done';
}
