export * from '../exports.js';
export { type NodeClientOptions, SluiceClient } from './client.js';
export type { DownloadedFile, FileDownloadOptions } from './download-file.js';
export type { FileInput } from './input.js';
export { pack, type PackOptions, type PackResult } from './pack.js';
