import './no-eval.js';
import { render } from 'preact';
import { App } from './app.js';
import { restoreSession } from './session.js';

render(<App />, document.body);
void restoreSession();
