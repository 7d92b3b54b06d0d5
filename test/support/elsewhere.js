// elsewhere.js URL SOCKET BROWSER [FLAGS], in a network namespace of its own: the browser finds at URL what listens on SOCKET.
import { execFileSync, spawn } from 'node:child_process';
import { findProgram } from '../../ops/setup/system-packages.js';
import { addressOf, startRelay } from './relay.js';

const [url, path, browser, ...flags] = process.argv.slice(2);
const address = addressOf(url);
for (const words of ['link set lo up', `address add ${address.host}/32 dev lo`])
  execFileSync(findProgram('ip'), words.split(' '));
await startRelay(address, { path });
// Playwright speaks to the browser on the descriptors 3 and 4.
spawn(browser, flags, { stdio: [0, 1, 2, 3, 4] }).on('exit', (code) => process.exit(code ?? 1));
