import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { Loaded, useLoad } from './loading.js';

/** By heading. `Select` and `Actions` are read out, and not shown. */
export type Columns<Item> = Record<string, (item: Item) => ComponentChildren>;

interface TableProps<Item> {
  columns: Columns<Item>;
  empty: string;
}

export type LoadPage<Item> = (page: { after: string | undefined }) => Promise<{ items: Item[]; next: string | null }>;

const UNSEEN = ['Select', 'Actions'];

/** So that a row's focus and its open dialog stay with their object when the list shifts. */
function keyOf(item: unknown): unknown {
  return item instanceof Object && 'id' in item ? item.id : undefined;
}

export function Table<Item>({ items, columns, empty }: TableProps<Item> & { items: readonly Item[] }): VNode {
  if (items.length === 0) return <p class="empty">{empty}</p>;
  const entries = Object.entries(columns);
  return (
    <div class="table" tabIndex={0}>
      <table>
        <thead>
          <tr>
            {entries.map(([heading]) => (
              <th scope="col">{UNSEEN.includes(heading) ? <span class="unseen">{heading}</span> : heading}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {items.map((item) => (
            <tr key={keyOf(item)}>
              {entries.map(([heading, cell]) => (
                <td data-column={heading}>{cell(item)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

const PAGE_SIZE = 200;

/** For items that have no pages of their own. `open` gives them from the start. */
export function inPages<Item>(open: () => AsyncIterable<Item> | Iterable<Item>): LoadPage<Item> {
  return async ({ after = '0' }) => {
    const items: Item[] = [];
    let index = 0;
    for await (const item of open()) {
      if (items.length === PAGE_SIZE) return { items, next: String(index) };
      if (index++ >= Number(after)) items.push(item);
    }
    return { items, next: null };
  };
}

interface ListingProps<Item> extends Omit<TableProps<Item>, 'columns'> {
  load: LoadPage<Item>;
  everyMs?: number;
  /** A function gets the items on show. */
  columns: Columns<Item> | ((shown: Item[]) => Columns<Item>);
  footer?: (shown: Item[]) => ComponentChildren;
}

/** Shows a listing from its start, a page more at a time. A reload keeps as many pages, each as it is now. */
export function Listing<Item>({ load, everyMs = 0, columns, empty, footer }: ListingProps<Item>): VNode {
  const [pages, setPages] = useState(1);
  const state = useLoad(
    async () => {
      const items: Item[] = [];
      let after: string | undefined;
      // A filtered page may be empty although more follow.
      for (let loaded = 0; loaded < pages;) {
        const page = await load({ after });
        items.push(...page.items);
        after = page.next ?? undefined;
        if (after === undefined) break;
        if (page.items.length > 0) loaded++;
      }
      return { items, hasMore: after !== undefined };
    },
    { everyMs, version: pages },
  );
  return (
    <Loaded of={state}>
      {({ items, hasMore }) => (
        <>
          <Table items={items} empty={empty} columns={typeof columns === 'function' ? columns(items) : columns} />
          {hasMore && (
            <button type="button" class="more" onClick={() => setPages(pages + 1)}>
              Show more
            </button>
          )}
          {footer?.(items)}
        </>
      )}
    </Loaded>
  );
}
