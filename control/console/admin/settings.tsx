import type { VNode } from 'preact';
import { exactSize, formatBytes, formatRate } from '../../../shared/sizes.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card, Facts } from '../ui/layout.js';

type Numbers<Name extends string> = Record<Name, string | number | null>;

interface Props<Name extends string> {
  title: string;
  /** As in the API, a name that holds "Bytes" is a size or a rate. */
  labels: Record<Name, string>;
  current: NoInfer<Numbers<Name>>;
  /** Gets only what has changed. An empty field is null. */
  save?: ((changes: Record<string, string | number | null>) => Promise<unknown>) | undefined;
}

function isSize(name: string): boolean {
  return name.includes('Bytes');
}

/** Shows some numeric settings, and edits them together. */
export function SettingsCard<Name extends string>({ title, labels, current, save }: Props<Name>): VNode {
  const names = Object.keys(labels).filter((name): name is Name => name in current);
  function shown(name: Name): string {
    const value: string | number | null = current[name];
    if (value === null) return 'None';
    return name.endsWith('PerSecond') ? formatRate(value) : isSize(name) ? formatBytes(value) : value.toLocaleString();
  }
  function changesIn(values: FormValues): Numbers<string> {
    const typed = names.map((name) => [name, isSize(name) ? values.size(name) : (values.count(name) ?? null)] as const);
    return Object.fromEntries(typed.filter(([name, value]) => value !== current[name]));
  }
  return (
    <Card
      title={title}
      actions={
        save && (
          <Ask label="Edit" title={title} verb="Save" run={(values) => save(changesIn(values))}>
            {names.map((name) => (
              <Field
                name={name}
                label={labels[name]}
                placeholder="None"
                value={isSize(name) ? exactSize(current[name]) : current[name]}
                hint={
                  isSize(name)
                    ? `Bytes${name.endsWith('PerSecond') ? ' a second' : ''}, such as 100 MiB or 2 GB.`
                    : undefined
                }
              />
            ))}
          </Ask>
        )
      }
    >
      <Facts of={Object.fromEntries(names.map((name) => [labels[name], shown(name)]))} />
    </Card>
  );
}
