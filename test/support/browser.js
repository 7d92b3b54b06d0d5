import axe from 'axe-core';
import { chromium, firefox } from 'playwright-core';
import { findProgram } from '../../ops/setup/system-packages.js';
import { scratchDirectory } from './scratch.js';

/** Debian's own build, which Playwright drives by WebDriver BiDi. From 1.65 on it sends a command that Firefox 153 lacks. */
export const FIREFOX = { engine: firefox, channel: 'moz-firefox', executablePath: findProgram('firefox-esr') };

/** A real browser with its profile on disk. */
export async function openBrowser(t, url, { engine = chromium, ...options } = {}) {
  const downloadsPath = scratchDirectory();
  const context = await engine.launchPersistentContext(scratchDirectory(), {
    executablePath: findProgram('chromium'),
    viewport: { width: 1360, height: 860 },
    locale: 'en-GB',
    downloadsPath,
    ...options,
  });
  t.teardown(() => context.close());
  context.setDefaultTimeout(60_000);
  return { ...drive(context.pages()[0], url), downloadsPath };
}

/** One tab. `faults` gathers uncaught errors, policy violations and requests to elsewhere. */
function drive(page, url) {
  const faults = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
  page.on('request', (request) => new URL(request.url()).origin !== new URL(url).origin && faults.push(request.url()));
  page.on('dialog', (dialog) => (dialog.type() === 'beforeunload' || faults.push(dialog.message())) && dialog.accept());

  const button = (name, within = page) => within.getByRole('button', { name, exact: true });
  const dialog = page.getByRole('dialog');
  async function fill(fields, within = page) {
    for (const [label, value] of Object.entries(fields)) {
      const field = within.getByLabel(label, { exact: true });
      if (typeof value === 'boolean') await field.setChecked(value);
      else if (await field.evaluate(({ tagName }) => tagName === 'SELECT')) await field.selectOption(value);
      else await field.fill(value);
    }
  }
  return {
    page,
    faults,
    button,
    dialog,
    fill,
    tray: page.getByRole('complementary'),
    openTab: async () => drive(await page.context().newPage(), url),
    /** Files by their paths, or as `{name: content}`. */
    choose: (files, label = 'choose files') =>
      page.getByLabel(label).setInputFiles(
        files.constructor === Object
          ? Object.entries(files).map(([name, content]) => ({
              name,
              mimeType: 'application/octet-stream',
              buffer: Buffer.from(content),
            }))
          : files,
      ),
    card: (name) => page.getByRole('region', { name, exact: true }),
    row: (text) => page.getByRole('row').filter({ hasText: text }),
    see: (text, within = page) => within.getByText(text).first().waitFor(),

    async visit(name, params = {}) {
      await page.goto(`${url}/console/#/${name}?${new URLSearchParams(params)}`);
      await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))));
      await page.waitForFunction(() => document.querySelector('main') && !document.querySelector('.loading'));
    },

    async signIn(key) {
      // A page with no script, which could put the earlier key back.
      await page.goto(`${url}/console/licences.txt`);
      await page.evaluate(() => sessionStorage.clear());
      await page.goto(`${url}/console/`);
      await button('Use an API key').click();
      await fill({ 'API key': key });
      await page.keyboard.press('Enter');
      await button('Sign out').waitFor();
    },

    /** Opens a dialog, fills it in and submits it. With `stays`, it is expected to show a result or an error. */
    async ask(label, fields = {}, { within = page, stays = false } = {}) {
      await button(label, within).click();
      await fill(fields, dialog);
      await dialog.locator('button.primary').click();
      if (!stays) await dialog.waitFor({ state: 'detached' });
    },

    /** Presses a button of the open dialog, which then closes. */
    async confirm(verb) {
      await button(verb, dialog).click();
      await dialog.waitFor({ state: 'detached' });
    },

    async seriousViolations() {
      if (!(await page.evaluate(() => 'axe' in window))) await page.evaluate(axe.source);
      const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ['violations'] }));
      return violations
        .filter(({ impact }) => impact === 'serious' || impact === 'critical')
        .map(({ id, nodes }) => `${id}: ${nodes[0].html}`);
    },
  };
}
