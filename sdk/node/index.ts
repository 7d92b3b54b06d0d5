export * from '../exports.js';
export { type NodeClientOptions, SluiceClient } from './client.js';
export type { DownloadedFile, FileDownloadOptions } from './download-file.js';
