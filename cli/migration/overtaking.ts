import type { SluiceClient } from '../../sdk/node/client.js';
import type { RetryOptions } from '../../sdk/options.js';
import type { Published } from '../../sdk/uploads/session.js';
import type { Conditions } from '../../sdk/uploads/whole.js';
import type { AssetArtifact } from '../../shared/api/catalog.js';
import { codeOf } from '../../shared/errors.js';
import { contentTag } from '../../shared/etags.js';

/** Someone else has changed a path since the import listed the repository, which may be hours ago. */
export class Overtaken extends Error {
  override readonly name = 'Overtaken';
}

interface Sending {
  client: SluiceClient;
  repository: string;
  path: string;
  file: string;
  options: RetryOptions & { signal: AbortSignal };
  /** The hash that the path was last seen to hold. */
  expected: string | undefined;
  takesConditions: boolean;
}

async function find(
  { client, repository, path, options }: Sending,
  revision?: number,
): Promise<AssetArtifact | undefined> {
  try {
    return await client.api.getAsset({ repository, path, ...(revision && { revision }) }, options);
  } catch (error) {
    if (codeOf(error) === 'not_found') return undefined;
    throw error;
  }
}

/** Publishes an asset while its path holds what is expected. Where no condition can be sent, it looks before and after. */
export async function unlessOvertaken(
  sending: Sending,
  send: (conditions: Conditions) => Promise<Published>,
): Promise<Published> {
  const { client, file, options, expected } = sending;
  if (sending.takesConditions) {
    try {
      return await send(expected === undefined ? { ifAbsent: true } : { ifMatch: contentTag(expected) });
    } catch {
      // A conditional request is never repeated. What follows is, and meets any lasting failure again.
      options.signal.throwIfAborted();
    }
  }
  const before = (await find(sending))?.sha256;
  if (before !== expected && before !== (await client.hashFile(file, options)))
    throw new Overtaken('It was changed in the repository while this import ran.');

  const published = await send({});
  const isRevised = published.created && published.kind === 'asset' && published.revision > 1;
  const replaced = isRevised ? await find(sending, published.revision - 1) : undefined;
  if (replaced && replaced.sha256 !== before) {
    const { repository, path, revision } = replaced;
    const ifOurs = { ...options, ifMatch: contentTag(published.sha256) };
    await client.api.restoreRevision({ repository, body: { path, revision } }, ifOurs);
    throw new Overtaken(`Revision ${revision} was published while this file was sent, and is the current one again.`);
  }
  return published;
}
