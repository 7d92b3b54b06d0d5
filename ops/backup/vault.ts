import { createHash, randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import { pipeline, type Readable } from 'node:stream';
import { createGunzip, createGzip } from 'node:zlib';
import { z } from 'zod';
import { Id, Sha256, Time } from '../../shared/api/fields.js';
import { isDamage, SluiceError } from '../../shared/errors.js';
import type { VaultAddress } from '../../shared/node/store-address.js';
import { openFolder, openStore } from '../../shared/node/store/index.js';
import { readStamp, STAMP_FILE, stampStore } from '../../shared/node/store/stamp.js';
import type { Folder, Store } from '../../shared/node/store/store.js';
import { SettingsError } from '../../shared/node/variables.js';
import { chunksOf, hashObject, writeObject } from '../copy.js';
import { isArmored, VaultKey } from './age.js';
import { encryptedStore } from './encrypted-store.js';
import { readJson, UNREADABLE, writeJson } from './json-files.js';

const FORMAT = { plain: 1, encrypted: 2 };
const VAULT_FILE = 'sluice-vault.json';
const DAMAGE_FILE = 'damage.json';
const POINT_FILE = /^point-(.+)\.json$/;
const POINT_NAME = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d\.\d{3}Z)$/;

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

/** Its file is written last, so a backup that was cut short has none. */
export const Point = Snapshot.extend({
  /** The blobs that neither the store nor the vault had whole. */
  missing: z.array(Id),
  /** How far the rereading of the vault has come, as a fraction of all ids. Release 0.1.0 wrote none. */
  reread: z.number().optional(),
});
export type Point = z.output<typeof Point> & { name: string };

/** A backup that has not ended. The inventory's blobs up to `through` are in the vault, but for the `missing`. */
export const Unfinished = z.object({ inventory: Packed, through: z.string(), missing: z.array(Id) });
export type Unfinished = z.output<typeof Unfinished>;

const Header = z.object({ format: z.int(), id: Id, keyId: Sha256.optional() });
type Header = z.output<typeof Header>;

export function vaultDamaged(problem: string): SluiceError {
  return new SluiceError('sha256_mismatch', `The vault is damaged: ${problem}.`);
}

export function pointFile(name: string): string {
  return `point-${name}.json`;
}

export async function pointNamesIn(folder: Folder): Promise<string[]> {
  return (await folder.list('point-')).flatMap((file) => POINT_FILE.exec(file)?.[1] ?? []);
}

/** The time in a point's name, in milliseconds. */
function timeOf(name: string): number | undefined {
  const time = POINT_NAME.test(name) ? Date.parse(name.replace(POINT_NAME, '$1-$2-$3T$4:$5:$6')) : NaN;
  return Number.isNaN(time) ? undefined : time;
}

/** Whether a vault is or was here, even if its own file is lost. */
export async function holdsVault(folder: Folder): Promise<boolean> {
  if ((await folder.list(VAULT_FILE)).includes(VAULT_FILE)) return true;
  return (await pointNamesIn(folder)).some((name) => timeOf(name) !== undefined);
}

/** The id in the stamp, unless that is lost or damaged. */
function stampedId(folder: Folder): Promise<string | undefined> {
  return readStamp(folder).then(
    (id) => Id.safeParse(id).data,
    (error: unknown) => {
      if (error instanceof SluiceError) throw error;
      return undefined;
    },
  );
}

/** Whether the vault is encrypted, and if so whether with this key. With its own file lost, the points show that. */
async function encryptionOf(
  folder: Folder,
  header: Header | undefined,
  key: VaultKey | undefined,
): Promise<'none' | 'this key' | 'another key'> {
  if (header)
    return header.format === FORMAT.plain ? 'none' : key && key.id === header.keyId ? 'this key' : 'another key';
  const reads = (await pointNamesIn(folder)).map((name) => folder.read(pointFile(name)));
  const files = (await Promise.allSettled(reads)).flatMap((read) =>
    read.status === 'fulfilled' && read.value ? [read.value] : [],
  );
  const armored = files.filter(isArmored);
  if (armored.length === 0) {
    if (files.some((bytes) => bytes.includes('"installationId"'))) return 'none';
    // A point that cannot be read just now may say otherwise.
    await Promise.all(reads);
    return key ? 'this key' : 'none';
  }
  const tries = await Promise.allSettled(key ? armored.map((bytes) => key.decryptText(bytes)) : []);
  return tries.some(({ status }) => status === 'fulfilled') ? 'this key' : 'another key';
}

/** The key to use, if any. One that is given is never left unused for writing. */
async function keyFor(
  folder: Folder,
  header: Header | undefined,
  given: string | undefined,
  writes: boolean,
): Promise<VaultKey | undefined> {
  const key = given === undefined ? undefined : await VaultKey.parse(given);
  const encryption = await encryptionOf(folder, header, key);
  if (encryption === 'this key') return key;
  if (encryption === 'another key') {
    const cause = key
      ? 'with another key than the one in SLUICE_VAULT_KEY_FILE'
      : 'so name its key in SLUICE_VAULT_KEY_FILE';
    throw new SettingsError(`The vault ${folder.name} is encrypted${key ? '' : ','} ${cause}.`);
  }
  if (!key || !writes) return undefined;
  throw new SettingsError(
    `The vault ${folder.name} is not encrypted, and cannot become so. Back up to a new place, or unset SLUICE_VAULT_KEY_FILE.`,
  );
}

/** Release 0.1.0 named a point by the clock alone. The count of backups shows where that had gone back. */
function isOutOfOrder(earlier: Point, latest: Point): boolean {
  const count = ({ sequences }: Point): number => Number(sequences.backups_position_seq);
  return latest.reread === undefined && count(earlier) > count(latest);
}

/** A store of its own, with a few named files beside the objects. docs/reference/vaults.md gives the format. */
export class Vault {
  readonly folder: Folder;
  /** What was found wrong in it, and did not stop the work. */
  readonly warnings = new Set<string>();

  private constructor(readonly objects: Store) {
    this.folder = objects.folder;
  }

  /** With `create`, an empty place becomes a vault. */
  static async open(address: VaultAddress, { create = false } = {}): Promise<Vault> {
    const folder = await openFolder(address);
    const isNew = !(await holdsVault(folder));
    if (isNew && !create) throw new SettingsError(`${folder.name} is not a vault: it has no ${VAULT_FILE}.`);
    if (isNew && !(await folder.isEmpty([`${VAULT_FILE}.new`])))
      throw new SettingsError(`${folder.name} is neither a vault nor empty. Give a vault a place of its own.`);
    const found = await readJson(folder, VAULT_FILE, Header);
    const header = found === UNREADABLE ? undefined : found;
    if (header && header.format > FORMAT.encrypted)
      throw new SettingsError(`The vault ${folder.name} comes from a later release of Sluice.`);

    const key = await keyFor(folder, header, address.key, create);

    // Each of the two files can be written again from the other and the key.
    const stamp = await stampedId(folder);
    const id = header?.id ?? stamp ?? randomUUID();
    const store = await openStore({ address, installationId: id });
    const vault = new Vault(key ? encryptedStore(store, key) : store);
    if (address.key !== undefined && !key) vault.warnings.add(`The vault ${folder.name} is not encrypted.`);
    async function write(file: string, writing: Promise<void>): Promise<void> {
      if (!isNew) vault.warnings.add(`${file} was missing or damaged. Any backup writes it again.`);
      // A vault that may only be read can still be restored from.
      await (create ? writing : writing.catch(() => undefined));
    }
    if (!header)
      await write(
        VAULT_FILE,
        writeJson(
          folder,
          VAULT_FILE,
          key ? { format: FORMAT.encrypted, id, keyId: key.id } : { format: FORMAT.plain, id },
        ),
      );
    if (stamp !== id) await write(STAMP_FILE, stampStore(folder, id));
    if (create) await vault.objects.prepare();
    return vault;
  }

  /** Oldest first. */
  pointNames(): Promise<string[]> {
    return pointNamesIn(this.folder);
  }

  /** With no name, the latest. */
  async point(wanted?: string): Promise<Point> {
    const name = (await this.pointNames()).findLast((each) => each === (wanted ?? each));
    const point = name === undefined ? undefined : await readJson(this.folder, pointFile(name), Point);
    if (name === undefined || !point) {
      const what = wanted === undefined ? 'complete backup' : `restore point ${wanted}`;
      throw new SluiceError('artifact_not_found', `${this.folder.name} holds no ${what}.`);
    }
    if (point === UNREADABLE) throw vaultDamaged(`${pointFile(name)} in ${this.folder.name} cannot be read`);
    return { ...point, name };
  }

  /** The points that can be read, oldest first, and the names of the others. */
  async points(): Promise<{ points: Point[]; unreadable: string[] }> {
    const [points, unreadable] = [new Array<Point>(), new Array<string>()];
    for (const name of await this.pointNames()) {
      const point = await readJson(this.folder, pointFile(name), Point);
      if (point === UNREADABLE) {
        unreadable.push(name);
        this.warnOfPoint(name, `${pointFile(name)} cannot be read`);
      } else if (point) points.push({ ...point, name });
    }
    return { points, unreadable };
  }

  /** For a point of which nobody can tell what it needs. */
  warnOfPoint(name: string, problem: string): void {
    this.warnings.add(
      `${problem}. No blob leaves the vault until that is put back, or "sluice backup remove" has removed the point ${name}.`,
    );
  }

  /** The latest point, if there is no doubt which that is. */
  async obviousPoint(): Promise<Point> {
    const { points, unreadable } = await this.points();
    const latest = points.at(-1);
    if (!latest) return this.point();
    const later = unreadable.findLast((name) => name > latest.name);
    if (later !== undefined)
      throw vaultDamaged(`${pointFile(later)} cannot be read. The latest point that can is --point ${latest.name}`);
    // After the loss of a machine, the latest point may be that of the empty installation that took its place.
    const ofEach = new Map(points.map((point) => [point.installationId, point]));
    if (ofEach.size > 1) {
      const choices = [...ofEach.values()].map(({ name, blobs }) => `${name} (blobs: ${blobs})`).join(', ');
      throw new SettingsError(
        `The vault holds backups of several installations. Choose with --point. The latest of each: ${choices}.`,
      );
    }
    const rival = points.findLast((point) => isOutOfOrder(point, latest));
    if (rival) {
      throw new SettingsError(
        `${latest.name} has the latest time, but ${rival.name} seems to have been made after it. Choose with --point.`,
      );
    }
    return latest;
  }

  /** Its name sorts after every other, whatever the clocks have said. The caller has the vault's lock. */
  async addPoint(point: z.output<typeof Point>): Promise<Point> {
    const time = (await this.pointNames()).reduce(
      (earliest, other) => Math.max(earliest, (timeOf(other) ?? 0) + 1),
      Date.parse(point.takenAt),
    );
    const name = new Date(time).toISOString().replace(/[-:]/g, '');
    await writeJson(this.folder, pointFile(name), point);
    return { ...point, name };
  }

  removePoint(name: string): Promise<void> {
    return this.folder.remove(pointFile(name));
  }

  /** The blobs that were found wanting, which the next backup mends. If the list cannot be read, any may be. */
  async knownDamage(): Promise<string[] | typeof UNREADABLE> {
    const ids = (await readJson(this.folder, DAMAGE_FILE, z.array(Id))) ?? [];
    if (ids === UNREADABLE) this.warnings.add(`${DAMAGE_FILE} cannot be read, so a backup checks every blob again.`);
    return ids;
  }

  /** Reads the list afresh, since a verification may write it while a backup runs. One that cannot be read stays so. */
  async noteDamage(found: readonly string[], mended: ReadonlySet<string> = new Set()): Promise<void> {
    const known = await this.knownDamage();
    if (known !== UNREADABLE) await this.setDamage([...new Set([...known, ...found])].filter((id) => !mended.has(id)));
  }

  setDamage(ids: readonly string[]): Promise<void> {
    return ids.length > 0 ? writeJson(this.folder, DAMAGE_FILE, ids) : this.folder.remove(DAMAGE_FILE);
  }
}

/** A database's dump is mostly hashes, on which the higher levels gain little. */
const GZIP = { level: 1, chunkSize: 256 * 1024 };

/** `pipeline` hands a failure to the last stream, whose reader meets it. */
function ignore(): void {
  return;
}

/** PostgreSQL sends each row by itself, and each write to gzip is a trip to another thread. */
async function* inBatches(rows: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const batch: Buffer[] = [];
  let bytes = 0;
  for await (const row of rows) {
    batch.push(row);
    if ((bytes += row.length) < GZIP.chunkSize) continue;
    yield Buffer.concat(batch.splice(0));
    bytes = 0;
  }
  yield Buffer.concat(batch);
}

export async function pack(store: Store, rows: Readable): Promise<Packed> {
  const [key, hash] = [randomUUID(), createHash('sha256')];
  const size = await writeObject(store, key, pipeline(inBatches(rows), createGzip(GZIP), ignore), hash);
  return { key, size, sha256: hash.digest('hex') };
}

export async function checkPacked(store: Store, packed: Packed, what: string, signal: AbortSignal): Promise<void> {
  const hash = await hashObject(store, packed, createHash('sha256'), { signal }).catch((error: unknown) => {
    if (!isDamage(error)) throw error;
  });
  if (hash?.digest('hex') !== packed.sha256) throw vaultDamaged(`the ${what} is missing or has changed`);
}

/** For an object that has passed `checkPacked`. */
export function unpack(store: Store, packed: Packed, signal: AbortSignal): Readable {
  async function* copies(): AsyncGenerator<Buffer> {
    for await (const chunk of chunksOf(store, packed, { signal })) yield Buffer.from(chunk);
  }
  return pipeline(copies(), createGunzip(), ignore);
}

export async function* linesOf(store: Store, packed: Packed, signal: AbortSignal): AsyncGenerator<string> {
  const input = unpack(store, packed, signal);
  try {
    yield* createInterface({ input });
  } finally {
    input.destroy();
  }
}
