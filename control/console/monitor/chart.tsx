import type { VNode } from 'preact';
import { formatRate } from '../../../shared/sizes.js';
import { Card } from '../ui/layout.js';

export const SAMPLES = 60;
const COLOURS = 6;
const HEIGHT = 100;
const OTHERS = '(others)';

/** Bytes a second, by name. */
export type Rates = Map<string, number>;

function sum(values: Iterable<number>): number {
  return [...values].reduce((total, value) => total + value, 0);
}

/** The busiest few in the order of their names, which keeps each one's colour, and the rest as one. */
function seriesOf(samples: Rates[]): [name: string, values: number[]][] {
  const valuesOf = (...names: string[]): number[] =>
    samples.map((rates) => sum(names.map((name) => rates.get(name) ?? 0)));
  const totals = new Map(
    [...new Set(samples.flatMap((rates) => [...rates.keys()]))].map((name) => [name, sum(valuesOf(name))]),
  );
  const names = [...totals.keys()].sort((a, b) => (totals.get(b) ?? 0) - (totals.get(a) ?? 0));
  const rest = names.length > COLOURS ? names.splice(COLOURS - 1) : [];
  const series = names.sort().map((name): [string, number[]] => [name, valuesOf(name)]);
  return rest.length > 0 ? [...series, [OTHERS, valuesOf(...rest)]] : series;
}

/** Stacked areas, with the newest sample at the right. */
export function Chart({ title, samples, cap }: { title: string; samples: Rates[]; cap: number | undefined }): VNode {
  const totals = samples.map((rates) => sum(rates.values()));
  const top = Math.max(1, cap ?? 0, ...totals) * 1.15;
  const point = (value: number, index: number): string =>
    `${SAMPLES - samples.length + index},${HEIGHT * (1 - value / top)}`;
  const series = seriesOf(samples);
  let floor = samples.map(() => 0);
  const areas = series.map(([, values]) => {
    const below = floor;
    floor = values.map((value, index) => value + (below[index] ?? 0));
    return [...floor.map(point), ...below.map(point).reverse()].join(' ');
  });
  const mark = cap ?? Math.max(0, ...totals);
  return (
    <Card title={title} actions={<strong>{formatRate(totals.at(-1) ?? 0)}</strong>}>
      <small>
        ┄ {cap === undefined ? 'No cap. Peak' : 'Cap'}: {formatRate(mark)}
      </small>
      <svg
        class="chart"
        viewBox={`0 0 ${SAMPLES - 1} ${HEIGHT}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`${title}, over the last minute`}
      >
        {areas.map((points, index) => (
          <polygon class={`series-${index}`} points={points} />
        ))}
        <polyline points={`0,${HEIGHT * (1 - mark / top)} ${SAMPLES},${HEIGHT * (1 - mark / top)}`} />
      </svg>
      <div class="axis">
        <small>A minute ago</small>
        <small>Now</small>
      </div>
      <ul class="legend">
        {series.map(([name, values], index) => (
          <li>
            <i class={`series-${index}`} />
            <span>{name}</span>
            {formatRate(values.at(-1) ?? 0)}
          </li>
        ))}
      </ul>
    </Card>
  );
}
