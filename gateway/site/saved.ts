import { readFile, rm } from 'node:fs/promises';
import type { z } from 'zod';
import { writeSecretFile } from '../../shared/node/files.js';

/** All that a site saves can be had again, so a file that is missing or damaged gives nothing. */
export async function readSaved<Schema extends z.ZodType>(
  path: string,
  schema: Schema,
): Promise<z.output<Schema> | undefined> {
  try {
    return schema.parse(JSON.parse(await readFile(path, 'utf8')));
  } catch {
    return undefined;
  }
}

/** State that a site needs if it restarts while it is cut off. */
export class SavedState<Schema extends z.ZodType> {
  isDirty = false;

  constructor(
    private readonly path: string,
    private readonly schema: Schema,
    private readonly current: () => z.input<Schema>,
  ) {}

  load(): Promise<z.output<Schema> | undefined> {
    return readSaved(this.path, this.schema);
  }

  /** An older file may allow what has been revoked since, so it goes if the new one cannot be written. */
  async flush(): Promise<void> {
    if (!this.isDirty) return;
    this.isDirty = false;
    try {
      await writeSecretFile(this.path, JSON.stringify(this.current()));
    } catch (error) {
      this.isDirty = true;
      await rm(this.path, { force: true });
      throw error;
    }
  }
}
