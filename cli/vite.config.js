// Bundles the command into one script, with its libraries and without the server's code.
import { rmSync, writeFileSync } from 'node:fs';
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

/**
 * Each chunk stays text until it is required, since parsing them all takes longer than Node's own start. An install
 * waits for many syncs at once, and so needs more threads. The script travels alone, so it carries its libraries' licences.
 */
function oneScript({ 'licences.txt': licences, ...chunks }) {
  const sources = Object.values(chunks).map(({ fileName, code }) => JSON.stringify([`./${fileName}`, code]));
  return `#!/usr/bin/env node
process.env.UV_THREADPOOL_SIZE ??= '16';
const sources = new Map([\n${sources.join(',\n')}\n]);
const modules = new Map();
function load(filename) {
  if (!sources.has(filename)) return require(filename);
  if (!modules.has(filename)) {
    const module = { exports: {} };
    modules.set(filename, module);
    const run = require('node:vm').compileFunction(sources.get(filename), ['require', 'module', 'exports'], { filename });
    run(load, module, module.exports);
  }
  return modules.get(filename).exports;
}
load('./main.cjs');
${licences.source.replace(/^/gm, '// ')}
`;
}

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
      name: 'one-script',
      writeBundle(_, files) {
        writeFileSync(join(root, 'dist/client/sluice.cjs'), oneScript(files));
        Object.keys(files).forEach((name) => rmSync(join(root, 'dist/client', name)));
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
        entryFileNames: 'main.cjs',
        chunkFileNames: '[name]-[hash].cjs',
        dynamicImportInCjs: false,
        charset: 'ascii',
      },
    },
  },
});
