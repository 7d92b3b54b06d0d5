// Bundles the command into one script, with its libraries and without the server's code.
import { appendFileSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { defineConfig } from 'vite';
import { TEMPLATES } from '../dist/cli/service/templates.js';

const root = join(import.meta.dirname, '..');

const NO_SERVER = `throw Object.assign(
  new Error('This file is only the client. That command needs the whole package, sluice-store.'),
  { code: 'invalid_input' },
);`;

/** undici's own entry also loads fetch, WebSocket, caches and mocks, which slow every start. */
const UNDICI = `
  const Dispatcher = require('./lib/dispatcher/dispatcher');
  Object.assign(Dispatcher.prototype, require('./lib/api'));
  exports.EnvHttpProxyAgent = require('./lib/dispatcher/env-http-proxy-agent');
  exports.interceptors = { redirect: require('./lib/interceptor/redirect') };`;

/** What each of these modules is replaced with. */
const STAND_INS = [
  [/\/dist\/(ops\/(?!standalone\/local\.js)|bench\/|control\/|gateway\/)/, NO_SERVER],
  [/\/node_modules\/undici\/index\.js$/, UNDICI],
  [/\/dist\/cli\/service\/templates\.js$/, `export const TEMPLATES = ${JSON.stringify(TEMPLATES)};`],
];

export default defineConfig({
  root,
  logLevel: 'warn',
  publicDir: false,
  plugins: [
    {
      name: 'stand-ins',
      enforce: 'pre',
      load: (id) => STAND_INS.find(([path]) => path.test(id.slice(root.length)))?.[1],
    },
    {
      name: 'licences',
      // The script travels alone, so it carries its libraries' licences.
      closeBundle() {
        const licences = join(root, 'dist/client/licences.txt');
        appendFileSync(
          join(root, 'dist/client/sluice.cjs'),
          `\n${readFileSync(licences, 'utf8').replace(/^/gm, '// ')}\n`,
        );
        rmSync(licences);
      },
    },
  ],
  ssr: { noExternal: true, external: ['koffi'] },
  build: {
    ssr: 'dist/cli/main.js',
    target: 'node20.19',
    outDir: 'dist/client',
    emptyOutDir: true,
    minify: true,
    license: { fileName: 'licences.txt' },
    rolldownOptions: {
      output: {
        format: 'cjs',
        entryFileNames: 'sluice.cjs',
        codeSplitting: false,
        charset: 'ascii',
        // An install waits for many syncs at once.
        postBanner: "#!/usr/bin/env node\nprocess.env.UV_THREADPOOL_SIZE ??= '16';",
      },
    },
  },
});
