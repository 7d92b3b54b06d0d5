import type { Manifest } from '../../shared/packages/manifest.js';
import { checkPackage } from '../archive/check.js';
import { BlobReader } from '../store/blob-reader.js';
import { LocalStore } from '../store/local.js';
import { Allowance } from './allowance.js';
import type { ReadTask } from './hash-task.js';
import { type Outcome, outcomeOf } from './outcome.js';

export default function archiveTask({ location, segments, port }: ReadTask): Promise<Outcome<Manifest>> {
  const reader = new BlobReader(new LocalStore(location), segments);
  const allowance = new Allowance(port);
  async function read(target: Uint8Array, position: number): Promise<void> {
    await allowance.take(target.length);
    await reader.read(target, position);
  }
  return outcomeOf(checkPackage({ size: reader.size, read }).finally(() => reader.close()));
}
