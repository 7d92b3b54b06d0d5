import { z } from 'zod';
import { type HeldGrant, type Holder, holds, knowsAllNames } from '../identity/index.js';
import { dataOf, type EventRow } from './feed.js';

/** A deeper folder counts as its ancestor at this depth, so that a long path costs no more than a short one. */
const AREA_DEPTH = 6;
const FEW_AREAS = 8;
const EVERY_REPOSITORY = '*';
/** The folder of an event that concerns no one object, and that any grant in its repository lets through. No path has it. */
const NO_OBJECT = '/';

function maySee(holder: Holder, { repositoryId, kind }: EventRow, key: string | null): boolean {
  return holds(holder, repositoryId, 'list', kind && key !== null ? { kind, key } : 'anywhere');
}

/** The two halves of a move are made once, however many followers get one. */
const halves = new WeakMap<EventRow, Record<'arrival' | 'departure', EventRow>>();

function halvesOf(move: EventRow): Record<'arrival' | 'departure', EventRow> {
  const known = halves.get(move);
  if (known) return known;
  const { from, ...data } = dataOf(move);
  const made = {
    arrival: { ...move, movedFrom: null, data: JSON.stringify(data) },
    departure: { ...move, movedFrom: null, type: 'artifact.deleted', data: JSON.stringify({ ...data, path: from }) },
  };
  halves.set(move, made);
  return made;
}

const WithScopes = z.looseObject({ retention: z.looseObject({ scopes: z.array(z.unknown()) }) });
const redacted = new WeakMap<EventRow, EventRow>();

/** The scopes of a repository's retention name folders and packages. */
function withoutScopes(row: EventRow): EventRow {
  const known = redacted.get(row);
  if (known) return known;
  const { data } = WithScopes.safeParse(dataOf(row));
  const made = data
    ? { ...row, data: JSON.stringify({ ...data, retention: { ...data.retention, scopes: undefined } }) }
    : row;
  redacted.set(row, made);
  return made;
}

/** A move between a path that the holder may list and one that it may not shows only the side that it may. */
export function asSeenBy(holder: Holder, row: EventRow): EventRow | undefined {
  const seesObject = maySee(holder, row, row.object);
  if (seesObject && row.type.startsWith('repository.') && !knowsAllNames(holder, row.repositoryId))
    return withoutScopes(row);
  const seesOrigin = row.movedFrom === null ? seesObject : maySee(holder, row, row.movedFrom);
  if (seesObject === seesOrigin) return seesObject ? row : undefined;
  return halvesOf(row)[seesObject ? 'arrival' : 'departure'];
}

function segmentsOf(path: string): string[] {
  return path.toLowerCase().split('/', AREA_DEPTH).filter(Boolean);
}

function foldersAbove(key: string): string[] {
  const segments = segmentsOf(key);
  return ['', ...segments.map((_, depth) => segments.slice(0, depth + 1).join('/'))];
}

function areaOf(repository: number | string, folder: string): string {
  return [repository, folder].join(' ');
}

const ADMIN_AREAS = [areaOf(EVERY_REPOSITORY, NO_OBJECT), areaOf(EVERY_REPOSITORY, '')];
const areasOfGrants = new WeakMap<readonly HeldGrant[], string[]>();

/** Where a holder may list. An area is a folder of one repository, or of every one. Holders that share grants share the result. */
export function areasOf({ admin, grants }: Holder): readonly string[] {
  if (admin) return ADMIN_AREAS;
  const known = areasOfGrants.get(grants);
  if (known) return known;
  const areas = new Set<string>();
  for (const { repositoryId, actions, pathPrefix } of grants) {
    if (!actions.includes('list')) continue;
    const repository = repositoryId ?? EVERY_REPOSITORY;
    areas.add(areaOf(repository, NO_OBJECT)).add(areaOf(repository, segmentsOf(pathPrefix ?? '').join('/')));
  }
  const list = [...areas];
  areasOfGrants.set(grants, list);
  return list;
}

/**
 * Gives a test of whether one of the events lies in some areas, whose cost does not grow with the events. It only
 * narrows the candidates: `asSeenBy` decides.
 */
export function audienceOf(events: readonly EventRow[]): (areas: readonly string[]) => boolean {
  const touched = new Set<string>();
  for (const { repositoryId, kind, object, movedFrom } of events) {
    const folders = kind && object !== null ? [...foldersAbove(object), ...foldersAbove(movedFrom ?? '')] : [NO_OBJECT];
    for (const folder of folders) touched.add(areaOf(repositoryId, folder)).add(areaOf(EVERY_REPOSITORY, folder));
  }
  const isTouched = (area: string): boolean => touched.has(area);
  // Thousands of polls may share one long list.
  const verdicts = new Map<readonly string[], boolean>();
  return (areas) => {
    if (areas.length <= FEW_AREAS) return areas.some(isTouched);
    const verdict = verdicts.get(areas) ?? areas.some(isTouched);
    verdicts.set(areas, verdict);
    return verdict;
  };
}
