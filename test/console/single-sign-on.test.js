import t from 'tap';
import { openBrowser } from '#test/browser.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { eventually } from '#test/processes.js';
import { startProvider } from '#test/provider.js';

const { url, admin } = await startCluster(t);
const provider = await startProvider(url);
const team = await admin.group([{ repository: 'releases', actions: ['list', 'upload'] }]);
await provider.register(admin, { groups: { developers: team } }, 'company');
provider.accounts.set('7', { preferred_username: 'tester', groups: ['developers'] });
const { page, faults, button, fill, see, seriousViolations } = await openBrowser(t, url);

async function continueAs(account) {
  await fill({ Account: account });
  await button('Continue').click();
}

/** Starts `sluice login`, and opens the address that it gives. The provider knows the browser by now. */
async function logIn(flags, env) {
  const login = shell({ SLUICE_DATA: '', SSH_CONNECTION: '', ...env }).start(['login', url, '--sso', ...flags]);
  let told = '';
  login.child.stderr.on('data', (text) => (told += text));
  await page.goto((await eventually('it gives an address', () => /http\S+(?=\n)/.exec(told)))[0], {
    waitUntil: 'commit',
  });
  return login;
}

t.test("a person signs on, comes back to the page that they wanted, and has their group's rights", async (t) => {
  await page.goto(`${url}/console/#/repository?repository=releases`);
  await button('Continue with company').click();
  await continueAs('unknown');
  t.match(await page.getByRole('alert').innerText(), 'access_denied');
  t.same(await seriousViolations(), []);

  await page.goto(`${url}/console/#/repository?repository=releases`);
  await button('Continue with company').click();
  await continueAs('7');
  await see('There are no files here.');
  await see('tester');
  t.equal(page.url(), `${url}/console/#/repository?repository=releases`);
});

t.test('the page hands the answer to the command: as a code to paste, or at its port', async (t) => {
  const pasting = await logIn(['--no-browser']);
  const code = await page.getByLabel('Code').inputValue();
  t.same(await seriousViolations(), []);
  pasting.child.stdin.end(code);
  t.match(await pasting.done, { status: 0, stdout: 'as tester' });

  const listening = await logIn([], { BROWSER: 'true' });
  await see('You can close this page');
  t.match(await listening.done, { status: 0, stdout: 'as tester' });
  t.same(
    faults.filter((fault) => !fault.startsWith('http://127.0.0.1:')),
    [],
  );
});
