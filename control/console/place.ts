import { noteChange, Observable } from './store.js';

/** Where the user is. It all stands in the URL's fragment, which no server or proxy logs. */
export interface Place {
  page: string;
  query: URLSearchParams;
}

export type Params = Record<string, string | string[] | undefined>;

function current(): Place {
  const [, page = '', query] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { page, query: new URLSearchParams(query) };
}

export const place = new Observable(current());
addEventListener('hashchange', () => place.set(current()));

export function link(page: string, params: Params = {}): string {
  const query = String(
    new URLSearchParams(
      Object.entries(params).flatMap(([name, values]) =>
        [values].flat().flatMap((value) => (value ? [[name, value]] : [])),
      ),
    ),
  );
  return `#/${page}${query && `?${query}`}`;
}

/** This page, with some parameters changed. */
export function here(params: Params): string {
  const { page, query } = place.value;
  return link(page, { ...Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)])), ...params });
}

export function param(name: string): string | undefined {
  return place.value.query.get(name) ?? undefined;
}

export function allParams(name: string): string[] {
  return place.value.query.getAll(name);
}

/** Going to where the user is loads it again. */
export function go(address: string): void {
  if (location.hash === address) noteChange();
  else location.hash = address;
}
