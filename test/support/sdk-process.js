// `node sdk-process.js upload|download ARGUMENT FILE` moves one file through the SDK in a process of its own, so that
// its memory can be measured. It prints the result and its peak RSS as JSON.
import { stat } from 'node:fs/promises';
import { SluiceClient } from '#sdk/node/index.js';

const [direction, argument, file] = process.argv.slice(2);
const client = new SluiceClient(process.env.SLUICE_BASE_URL, () => process.env.SLUICE_TOKEN, {
  maxAttempts: 10,
  maxRetries: 100,
});
const retries = [];
const options = { onRetry: ({ error }) => retries.push(error.code) };

async function upload() {
  const descriptor = { target: { kind: 'asset', path: argument }, size: (await stat(file)).size };
  const { id } = await client.create('releases', argument, descriptor);
  return client.resumeFile('releases', id, file, options);
}

const result = await (direction === 'upload' ? upload() : client.downloadFile('releases', argument, file, options));
console.log(JSON.stringify({ ...result, retries, peakRssMiB: Math.round(process.resourceUsage().maxRSS / 1024) }));
