import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';

/** It keeps only ids, and each use names the rows on show. So nothing hidden or replaced is ever acted on. */
export interface Selection<Row> {
  among: (shown: readonly Row[]) => Row[];
  set: (rows: readonly Row[]) => void;
  /** With Shift, it also changes the rows since the last one that was clicked. */
  checkbox: (row: Row, shown: readonly Row[], label: string) => VNode;
}

export function useSelection<Row extends { id: string }>(): Selection<Row> {
  const [ids, setIds] = useState<ReadonlySet<string>>(new Set());
  const last = useRef('');
  const among = (shown: readonly Row[]): Row[] => shown.filter(({ id }) => ids.has(id));
  const set = (rows: readonly Row[]): void => setIds(new Set(rows.map(({ id }) => id)));
  function toggle(row: Row, shown: readonly Row[], isRange: boolean): void {
    const to = shown.indexOf(row);
    const anchor = isRange ? shown.findIndex(({ id }) => id === last.current) : -1;
    const from = anchor < 0 ? to : anchor;
    const isInRange = (index: number): boolean => index >= Math.min(from, to) && index <= Math.max(from, to);
    set(shown.filter(({ id }, index) => (isInRange(index) ? !ids.has(row.id) : ids.has(id))));
    last.current = row.id;
  }
  return {
    among,
    set,
    checkbox: (row, shown, label) => (
      <input
        type="checkbox"
        aria-label={`Select ${label}`}
        checked={ids.has(row.id)}
        onClick={({ shiftKey }) => toggle(row, shown, shiftKey)}
      />
    ),
  };
}
