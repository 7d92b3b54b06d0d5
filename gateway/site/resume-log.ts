import { appendFile, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import { unlessMissing } from '../../shared/errors.js';
import type { Answer } from '../../shared/internal/call.js';
import { type DownloadStep, trackDownloads, UNCERTAIN_TAIL_BYTES } from '../../shared/internal/resumes.js';
import { writeSecretFile } from '../../shared/node/files.js';

const KEPT = 50_000;

const Line = z.tuple([
  z.string(),
  z.object({ sha256: z.string(), size: z.int(), responseId: z.string(), received: z.boolean() }),
]);
type Named = z.output<typeof Line>[1];

/**
 * A site's own records of downloads by name, under the same rules as control's. Asking the main site would cost each
 * download another round trip, and fail in an outage. They are a log in the cache's folder, which outlasts a kill.
 */
export class ResumeLog {
  readonly #records = new LRUCache<string, Named>({ maxSize: KEPT, sizeCalculation: () => 1 });
  readonly #path: string;
  /** Infinite while the file lacks some records. */
  lines = Infinity;

  constructor(directory: string) {
    this.#path = join(directory, 'downloads.jsonl');
  }

  async load(): Promise<void> {
    for (const line of (await unlessMissing(readFile(this.#path, 'utf8')))?.split('\n') ?? []) {
      try {
        this.#records.set(...Line.parse(JSON.parse(line)));
      } catch {
        // A power loss may have torn the last line.
      }
    }
  }

  /** Calls must not overlap. Downloads go on when the log cannot be written. */
  readonly track = async (batch: string): Promise<Answer<boolean>[]> => {
    const changed = new Map<string, Named>();
    const answers = trackDownloads.request
      .parse(JSON.parse(batch))
      .map((step) => ({ value: this.#apply(step, changed) }));
    await this.#write(changed).catch(() => (this.lines = Infinity));
    return answers;
  };

  #apply(step: DownloadStep, changed: Map<string, Named>): boolean {
    const { sha256, size, responseId } = step;
    const name = `${step.principalId} ${step.key}`;
    const known = this.#records.get(name);
    if (step.step === 'received' && known?.responseId !== responseId) return true;
    if (step.step === 'resume') {
      const mayHoldOffset =
        known && step.offset <= known.size && step.offset >= (known.received ? known.size - UNCERTAIN_TAIL_BYTES : 0);
      if (!mayHoldOffset || known.sha256 !== sha256) return !mayHoldOffset;
    }
    const record = { sha256, size, responseId, received: step.step === 'received' };
    this.#records.set(name, record);
    changed.set(name, record);
    return true;
  }

  async #write(changed: Map<string, Named>): Promise<void> {
    const textOf = (records: Iterable<[string, Named]>): string =>
      [...records].map((each) => `${JSON.stringify(each)}\n`).join('');
    if ((this.lines += changed.size) <= 2 * KEPT) return appendFile(this.#path, textOf(changed), { mode: 0o600 });
    this.lines = this.#records.size;
    await writeSecretFile(this.#path, textOf([...this.#records].reverse()));
  }
}
