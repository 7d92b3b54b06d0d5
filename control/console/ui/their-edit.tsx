import { type ComponentChildren, render, type VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Observable } from '../store.js';
import { Facts } from './layout.js';

/** What the fields hold before anyone types, by their labels. */
function valuesOf(fields: ComponentChildren): Map<string, string> {
  const form = document.createElement('form');
  render(<>{fields}</>, form);
  const values = [...form.querySelectorAll<HTMLInputElement>('input, select, textarea')].map((field) => {
    const label = field.closest('label') ?? field.parentElement?.querySelector('label');
    const legend = field.closest('fieldset')?.querySelector('legend');
    const value = field.type === 'checkbox' ? (field.checked ? 'Yes' : 'No') : field.value || 'None';
    return [[legend, label].flatMap((each) => each?.textContent.trim() ?? []).join(': '), value] as const;
  });
  render(null, form);
  return new Map(values);
}

/** The fields that someone else has changed since a form was opened, with their values now. */
export function TheirEdit({ before, now }: { before: ComponentChildren; now: Observable<ComponentChildren> }): VNode {
  const fields = now.use();
  const [changed, setChanged] = useState<[string, string][]>([]);
  useEffect(() => {
    const seen = valuesOf(before);
    setChanged([...valuesOf(fields)].filter(([label, value]) => seen.get(label) !== value));
  }, [fields]);
  return <Facts of={Object.fromEntries(changed.map(([label, value]) => [`${label} is now`, value]))} />;
}
