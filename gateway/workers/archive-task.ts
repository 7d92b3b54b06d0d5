import type { Manifest } from '../../shared/packages/manifest.js';
import { checkPackage } from '../archive/check.js';
import { BlobReader } from '../store/blob-reader.js';
import { LocalStore } from '../store/local.js';
import type { ReadTask } from './hash-task.js';
import { type Outcome, outcomeOf } from './outcome.js';

export default function archiveTask({ location, segments }: ReadTask): Promise<Outcome<Manifest>> {
  const reader = new BlobReader(new LocalStore(location), segments);
  return outcomeOf(checkPackage(reader).finally(() => reader.close()));
}
