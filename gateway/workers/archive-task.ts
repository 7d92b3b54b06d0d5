import type { Manifest } from '../../shared/packages/manifest.js';
import { checkPackage } from '../archive/check.js';
import { Allowance } from './allowance.js';
import type { ReadTask } from './hash-task.js';
import { type Outcome, outcomeOf } from './outcome.js';
import { storeOfThread } from './thread-store.js';

export default async function archiveTask({ location, segments, port }: ReadTask): Promise<Outcome<Manifest>> {
  const allowance = new Allowance(port);
  const reader = (await storeOfThread(location)).read(segments);
  async function read(target: Uint8Array, position: number): Promise<void> {
    await allowance.take(target.length);
    await reader.read(target, position);
  }
  return outcomeOf(checkPackage({ size: reader.size, read }).finally(() => reader.close()));
}
