import { join } from 'node:path';
import { defineConfig } from 'vite';

const root = import.meta.dirname;

export default defineConfig({
  root,
  base: './',
  logLevel: 'warn',
  resolve: { alias: { 'sluice-store': join(root, '../../sdk/index.ts') } },
  build: {
    outDir: '../../dist/console',
    emptyOutDir: true,
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 1000,
    modulePreload: false,
    license: { fileName: 'licences.txt' },
    // With a hash in its name, a script would be missing from the other gateway during a rolling update.
    rolldownOptions: { output: { entryFileNames: 'console.js', assetFileNames: '[name][extname]' } },
  },
});
