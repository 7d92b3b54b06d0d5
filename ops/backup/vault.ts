import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import { openFolder, openStore } from '../../gateway/store/open.js';
import { stampStore, storeProblem } from '../../gateway/store/stamp.js';
import type { Folder, Store } from '../../gateway/store/store.js';
import { Id, Sha256, Time } from '../../shared/api/fields.js';
import { SluiceError } from '../../shared/errors.js';
import type { StoreAddress } from '../../shared/node/store-address.js';
import { SettingsError } from '../../shared/node/variables.js';

const FORMAT = 1;
export const VAULT_FILE = 'sluice-vault.json';
const DAMAGE_FILE = 'damage.json';
const POINT_FILE = /^point-(.+)\.json$/;

/** An object of the vault that holds gzipped text. */
export const Packed = z.object({ key: Id, size: z.int(), sha256: Sha256 });
export type Packed = z.output<typeof Packed>;

export const Snapshot = z.object({
  installationId: Id,
  takenAt: Time,
  migration: z.int(),
  /** In an order in which they can be loaded. */
  tables: z.array(Packed.extend({ name: z.string(), columns: z.array(z.string()), rows: z.int() })),
  sequences: z.record(z.string(), z.string()),
  inventory: Packed,
  blobs: z.int(),
  bytes: z.int(),
});
export type Snapshot = z.output<typeof Snapshot>;

/** Its file is written last, so a backup that was cut short has none. `missing` are blobs that the store had lost. */
export const Point = Snapshot.extend({ missing: z.array(Id) });
export type Point = z.output<typeof Point> & { name: string };

/** A backup that has not ended. The inventory's blobs up to `through` are in the vault, but for the `missing`. */
export const Unfinished = z.object({ inventory: Packed, through: z.string(), missing: z.array(Id) });

export function vaultDamaged(problem: string): SluiceError {
  return new SluiceError('sha256_mismatch', `The vault is damaged: ${problem}.`);
}

export async function readJson<Schema extends z.ZodType>(
  folder: Folder,
  name: string,
  schema: Schema,
): Promise<z.output<Schema> | undefined> {
  const bytes = await folder.read(name);
  try {
    return bytes && schema.parse(JSON.parse(bytes.toString()));
  } catch {
    throw vaultDamaged(`${name} in ${folder.name} cannot be read`);
  }
}

export function writeJson(folder: Folder, name: string, value: unknown): Promise<void> {
  return folder.write(name, `${JSON.stringify(value, null, 2)}\n`);
}

/** A store of its own, with a few named files beside the objects. docs/backup.md gives the format. */
export class Vault {
  readonly folder: Folder;

  private constructor(readonly objects: Store) {
    this.folder = objects.folder;
  }

  /** With `create`, an empty place becomes a vault. */
  static async open(address: StoreAddress, { create = false } = {}): Promise<Vault> {
    const folder = await openFolder(address);
    let header = await readJson(folder, VAULT_FILE, z.object({ format: z.int(), id: Id }));
    if (!header) {
      if (!create) throw new SettingsError(`${folder.name} is not a vault: it has no ${VAULT_FILE}.`);
      if ((await folder.list('')).some((name) => !name.startsWith(VAULT_FILE)))
        throw new SettingsError(`${folder.name} is neither a vault nor empty. Give a vault a place of its own.`);
      await writeJson(folder, VAULT_FILE, (header = { format: FORMAT, id: randomUUID() }));
    }
    if (header.format > FORMAT)
      throw new SettingsError(`The vault ${folder.name} comes from a later release of Sluice.`);
    const objects = await openStore({ address, installationId: header.id });
    if (create && (await storeProblem(objects)) !== undefined) await stampStore(folder, header.id);
    if (create) await objects.prepare();
    return new Vault(objects);
  }

  /** Oldest first. */
  async pointNames(): Promise<string[]> {
    return (await this.folder.list('point-')).flatMap((file) => POINT_FILE.exec(file)?.[1] ?? []);
  }

  /** With no name, the latest. */
  async point(wanted?: string): Promise<Point> {
    const name = (await this.pointNames()).findLast((each) => each === (wanted ?? each));
    const point = name === undefined ? undefined : await readJson(this.folder, `point-${name}.json`, Point);
    if (name !== undefined && point) return { ...point, name };
    const what = wanted === undefined ? 'complete backup' : `restore point ${wanted}`;
    throw new SluiceError('artifact_not_found', `${this.folder.name} holds no ${what}.`);
  }

  /** After the loss of a machine, the latest point may be that of the empty installation that took its place. */
  async obviousPoint(): Promise<Point> {
    const latest = new Map<string, Point>();
    for (const name of await this.pointNames()) {
      const point = await this.point(name).catch(() => undefined);
      if (point) latest.set(point.installationId, point);
    }
    if (latest.size <= 1) return this.point();
    const choices = [...latest.values()].map(({ name, blobs }) => `${name} (blobs: ${blobs})`).join(', ');
    throw new SettingsError(
      `The vault holds backups of several installations. Choose with --point. The latest of each: ${choices}.`,
    );
  }

  async points(): Promise<Point[]> {
    const points: Point[] = [];
    for (const name of await this.pointNames()) points.push(await this.point(name));
    return points;
  }

  async addPoint(point: z.output<typeof Point>): Promise<Point> {
    const name = point.takenAt.replace(/[-:]/g, '');
    await writeJson(this.folder, `point-${name}.json`, point);
    return { ...point, name };
  }

  removePoint(name: string): Promise<void> {
    return this.folder.remove(`point-${name}.json`);
  }

  /** The blobs that a verification found wanting. The next backup copies them again. */
  async knownDamage(): Promise<string[]> {
    return (await readJson(this.folder, DAMAGE_FILE, z.array(Id))) ?? [];
  }

  /** Reads the list afresh, since a verification may write it while a backup runs. */
  async noteDamage(found: readonly string[], mended: ReadonlySet<string> = new Set()): Promise<void> {
    const ids = [...new Set([...(await this.knownDamage()), ...found])].filter((id) => !mended.has(id));
    await (ids.length > 0 ? writeJson(this.folder, DAMAGE_FILE, ids) : this.folder.remove(DAMAGE_FILE));
  }
}
