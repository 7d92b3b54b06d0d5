import { createHash, randomUUID } from 'node:crypto';
import { accessSync, constants, statSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileChanged } from '../../sdk/source.js';
import { messageOf } from '../../shared/errors.js';
import { declaredSize, fetchUrl, SourceRefused } from '../../shared/node/fetch-url.js';
import { proxyAgent } from '../../shared/node/proxy.js';
import { trusting } from '../../shared/node/tls.js';
import { setting } from '../../shared/node/variables.js';
import type { SourceEntry } from './entries.js';
import { isUrl } from './rows.js';

const PAUSES_MS = [1000, 5000];

/** What can be learnt of a source without reading it. */
export interface SourceStat {
  size?: number | undefined;
  modified?: number | undefined;
  stamp?: string | undefined;
}

/** The calls that wait are slower by far, and an inventory makes one for each file. */
function statFile(file: string): SourceStat {
  const seen = statSync(file);
  if (!seen.isFile()) throw new Error('It is not a regular file.');
  accessSync(file, constants.R_OK);
  return { size: seen.size, modified: seen.mtimeMs, stamp: `${seen.size} ${seen.mtimeMs} ${seen.ctimeMs}` };
}

/** Reads files and URLs. */
export class Sources {
  readonly #agent = proxyAgent({ connect: trusting(setting(process.env, 'SLUICE_CA_FILE')) });

  constructor(
    private readonly scratch: string,
    private readonly signal: AbortSignal,
  ) {}

  /** A server that refuses HEAD, as one with a signed URL does, tells nothing. */
  async stat({ source }: SourceEntry): Promise<SourceStat> {
    if (!isUrl(source)) return statFile(source);
    try {
      const answer = await this.#persist(() => fetchUrl(this.#agent, 'HEAD', source, this.signal));
      await answer.body.dump();
      const { etag, 'last-modified': time } = answer.headers;
      const stamp = (etag ?? time) === undefined ? undefined : JSON.stringify([declaredSize(answer), etag, time]);
      return { size: declaredSize(answer), modified: Date.parse(String(time)) || undefined, stamp };
    } catch (error) {
      if (error instanceof SourceRefused && [400, 403, 405, 501].includes(error.status)) return {};
      throw error;
    }
  }

  /** Gives `use` a local file with the source's bytes, and for a URL their hash. */
  async withFile<Result>(
    { source, stamp }: SourceEntry & SourceStat,
    use: (file: string, sha256?: string) => Promise<Result>,
  ): Promise<Result> {
    if (!isUrl(source)) {
      if (statFile(source).stamp !== stamp) throw fileChanged('It');
      return use(source);
    }
    const file = join(this.scratch, randomUUID());
    try {
      return await use(file, await this.#persist(() => this.#download(source, file)));
    } finally {
      await rm(file, { force: true });
    }
  }

  close(): Promise<void> {
    return this.#agent.destroy();
  }

  async #download(url: string, file: string): Promise<string> {
    const hash = createHash('sha256');
    const chunks: AsyncIterable<Buffer> = (await fetchUrl(this.#agent, 'GET', url, this.signal)).body.on(
      'error',
      () => undefined,
    );
    async function* hashed(): AsyncGenerator<Buffer> {
      for await (const chunk of chunks) {
        hash.update(chunk);
        yield chunk;
      }
    }
    await writeFile(file, hashed());
    return hash.digest('hex');
  }

  async #persist<Value>(attempt: () => Promise<Value>): Promise<Value> {
    for (let count = 0; ; count++) {
      try {
        return await attempt();
      } catch (error) {
        const pauseMs = error instanceof SourceRefused && !error.isTemporary ? undefined : PAUSES_MS[count];
        if (pauseMs === undefined)
          throw error instanceof AggregateError ? new Error(messageOf(error.errors[0])) : error;
        await sleep(pauseMs, undefined, { signal: this.signal });
      }
    }
  }
}
