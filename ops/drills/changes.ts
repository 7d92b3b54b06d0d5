import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { API } from '../../shared/api/fields.js';
import { ENTRY } from './cluster.js';
import type { StateChange, StateRead } from './history.js';
import { askOnce } from './load.js';

const PAUSE_MS = 300;
const RECENT_KEYS = 8;
const NAME = 'overwritten';
const NewKey = z.object({ id: z.string(), secret: z.string() });

/** Clients that overwrite a name and revoke keys, and others that look whether the old ones still work. */
export class ChangingClients {
  readonly changes: StateChange[] = [];
  readonly reads: StateRead[] = [];
  /** The latest is revoked only when there is a next one, so that each has been good for a while. */
  readonly #keys: z.output<typeof NewKey>[] = [];
  #clients: Promise<void>[] = [];
  #stopped = false;
  #state = 0;
  #tries = 0;

  constructor(
    private readonly urlOf: (path: string) => string,
    private readonly token: string,
  ) {}

  start(): void {
    const steps = [this.#overwrite, this.#readName, this.#replaceKey, this.#tryRevokedKey];
    this.#clients = steps.map(async (step) => {
      // A request that fails shows nothing, and changes nothing that anyone was promised.
      while (!this.#stopped)
        await step
          .call(this)
          .catch(() => undefined)
          .then(() => sleep(PAUSE_MS));
    });
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    await Promise.all(this.#clients);
  }

  async #overwrite(): Promise<void> {
    const state = ++this.#state;
    await (await askOnce('PUT', this.urlOf(NAME), this.token, String(state))).body.dump();
    this.changes.push({ subject: NAME, state, acknowledgedAt: performance.now() });
  }

  async #readName(): Promise<void> {
    const startedAt = performance.now();
    const state = Number(await (await askOnce('GET', this.urlOf(NAME), this.token)).body.text());
    this.reads.push({ subject: NAME, state, startedAt });
  }

  async #replaceKey(): Promise<void> {
    const { body } = await askOnce('POST', `${ENTRY}${API}/principals/admin/keys`, this.token, '{}');
    const [key, earlier] = [NewKey.parse(await body.json()), this.#keys.at(-1)];
    this.#keys.push(key);
    this.changes.push({ subject: `key ${key.id}`, state: 0, acknowledgedAt: performance.now() });
    if (!earlier) return;
    await (await askOnce('DELETE', `${ENTRY}${API}/keys/${earlier.id}`, this.token)).body.dump();
    this.changes.push({ subject: `key ${earlier.id}`, state: 1, acknowledgedAt: performance.now() });
  }

  /** By turns one of the last few, since a standby that is behind knows only some of them. */
  async #tryRevokedKey(): Promise<void> {
    const [key, startedAt] = [this.#keys.at(-2 - (this.#tries++ % RECENT_KEYS)), performance.now()];
    if (!key) return;
    await (await askOnce('GET', this.urlOf(NAME), key.secret)).body.dump();
    this.reads.push({ subject: `key ${key.id}`, state: 0, startedAt });
  }
}
