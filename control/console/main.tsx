import './no-eval.js';
import { render } from 'preact';
import { App, isPublicPage } from './app.js';
import { restoreSession, session } from './session.js';
import { finishSignOn, takeAnswer } from './single-sign-on.js';
import { CodeToPaste } from './ui/sign-in.js';

async function start(): Promise<void> {
  const answer = takeAnswer();
  render(<App />, document.body);
  if (!answer) await restoreSession(isPublicPage());
  else if ((await finishSignOn(answer)) === 'to be pasted') render(<CodeToPaste answer={answer} />, document.body);
}

start().catch((error: unknown) => session.set({ error }));
