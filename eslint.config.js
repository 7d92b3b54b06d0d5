import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';
import { noCircles } from './ops/lint/no-circles.js';

const PARTS = ['shared', 'control', 'gateway', 'sdk', 'cli', 'ops', 'bench'];

/** Each may import those before it, and only through their entry files. */
const CONTROL_MODULES = [
  'platform',
  'identity',
  'journal',
  'traffic',
  'catalog',
  'publishing',
  'transfers',
  'sites',
  'upkeep',
  'api',
];

/** These start a program or a module, so they may import subfolders that import the files beside them. */
const ENTRY_FILES = [
  'index.ts',
  'main.ts',
  'main.tsx',
  'app.tsx',
  'program.ts',
  'reference.ts',
  'sluice.cts',
  'start.ts',
];

/** Each may import those before it. */
const GATEWAY_FOLDERS = [
  'cluster',
  'shaping',
  'workers',
  'blobs',
  'jobs',
  'http',
  'guards',
  'streams',
  'downloads',
  'uploads',
  'metrics',
  'server',
  'site',
];

const NO_NODE = { regex: '^node:|^undici$|(^|/)node/', message: 'This code also runs in browsers.' };
const NO_DATABASE = { regex: '^postgres$', message: 'Only control and ops touch PostgreSQL.' };
const NO_SERVER_CODE = {
  regex: '/shared/node/(?!(files|disk-space|lock|proxy)\\.js$|archive/|delta/)',
  message:
    'Apart from files, disk space, locks, proxies, archives and deltas, shared/node belongs to the server roles.',
};
const ONLY_ENTRIES = {
  regex: `^\\.[./]*/(control/)?(${CONTROL_MODULES.join('|')})/(?!index\\.js$)`,
  message: 'Import a module of control through its index.ts.',
};
const ONLY_CONTROL_ENTRIES = { ...ONLY_ENTRIES, regex: '/control/[a-z]+/(?!index\\.js$)' };

/** The import rules of docs/design.md: `part` may reach itself and the `allowed` parts. */
function layer(part, allowed, { also = [], ignores = [] } = {}) {
  const others = PARTS.filter((other) => other !== part && !allowed.includes(other));
  const boundary = {
    regex: `^(\\.\\./)+(${others.join('|')})/`,
    message: `${part} may import ${allowed.join(', ') || 'no other part'}.`,
  };
  return {
    files: [`${part}/**/*.{ts,tsx}`],
    ignores,
    rules: { 'no-restricted-imports': ['error', { patterns: [boundary, ...also] }] },
  };
}

function controlModule(name, index) {
  const upwards = {
    regex: `^(\\.\\./)+(${CONTROL_MODULES.slice(index).join('|')}|console)/`,
    message: `${name} may import ${CONTROL_MODULES.slice(0, index).join(', ') || 'no other module'}.`,
  };
  return { ...layer('control', ['shared'], { also: [ONLY_ENTRIES, upwards] }), files: [`control/${name}/**/*.ts`] };
}

function gatewayFolder(name, index) {
  const upwards = {
    regex: `^\\.\\./(${GATEWAY_FOLDERS.slice(index).join('|')})/`,
    message: `${name} may import ${GATEWAY_FOLDERS.slice(0, index).join(', ') || 'no other folder'}.`,
  };
  return { ...layer('gateway', ['shared'], { also: [NO_DATABASE, upwards] }), files: [`gateway/${name}/**/*.ts`] };
}

/** For the console's files that lie `depth` folders inside control/. */
function consoleFiles(depth) {
  const noControl = { regex: `^(\\.\\./){${depth}}(?!\\.\\./)`, message: "The console may not import control's code." };
  return {
    ...layer('control', ['shared'], { also: [NO_DATABASE, NO_NODE, noControl] }),
    files: [`control/console/${'*/'.repeat(depth - 1)}*.{ts,tsx}`],
  };
}

export default defineConfig(
  { ignores: ['dist', '.tap'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: 'error', 'prefer-const': 'error' } },
  {
    files: ['**/*.{ts,cts,tsx}'],
    extends: [tseslint.configs.strictTypeChecked, tseslint.configs.stylisticTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      '@typescript-eslint/consistent-type-assertions': ['error', { assertionStyle: 'never' }],
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreArrowShorthand: true }],
      '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
    },
  },
  {
    files: ['**/*.{ts,cts,tsx}'],
    plugins: { local: { rules: { 'no-circles': noCircles } } },
    rules: { 'local/no-circles': ['error', { root: import.meta.dirname, parts: PARTS, entries: ENTRY_FILES }] },
  },
  layer('shared', [], { also: [NO_DATABASE] }),
  layer('shared', [], { also: [NO_DATABASE, NO_NODE], ignores: ['shared/node/**'] }),
  layer('control', ['shared'], { also: [ONLY_ENTRIES] }),
  CONTROL_MODULES.map(controlModule),
  {
    files: ['control/**/*.ts'],
    rules: {
      'no-restricted-syntax': [
        'error',
        { selector: 'ImportExpression', message: "The modules' order sees only static imports." },
      ],
    },
  },
  [1, 2, 3].map(consoleFiles),
  { files: ['test/console/*.js', 'test/support/browser.js'], languageOptions: { globals: globals.browser } },
  layer('gateway', ['shared'], { also: [NO_DATABASE] }),
  GATEWAY_FOLDERS.map(gatewayFolder),
  layer('sdk', ['shared'], { also: [NO_DATABASE, NO_SERVER_CODE] }),
  layer('sdk', ['shared'], { also: [NO_DATABASE, NO_NODE], ignores: ['sdk/node/**'] }),
  layer('ops', ['shared', 'control', 'gateway', 'sdk'], {
    also: [ONLY_CONTROL_ENTRIES],
  }),
  layer('cli', PARTS, { also: [ONLY_CONTROL_ENTRIES] }),
  layer('bench', ['shared', 'sdk', 'ops']),
);
