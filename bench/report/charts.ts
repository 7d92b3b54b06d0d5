import { markup, type Markup } from './markup.js';

const WIDTH = 440;
const LABEL_WIDTH = 112;
const VALUE_WIDTH = 72;
const BAR_PITCH = 15;
const GROUP_GAP = 10;

export interface BarChart {
  title: string;
  /** With one series there is no legend. */
  series: string[];
  /** A value for each series, or undefined where there is none. */
  groups: { label: string; values: (number | undefined)[] }[];
  format: (value: number) => string;
}

/** Bars from zero, each with its value beside it, so that the chart also reads without colour. */
export function barChart({ title, series, groups, format }: BarChart): Markup {
  const largest = Math.max(Number.MIN_VALUE, ...groups.flatMap(({ values }) => values.map((value) => value ?? 0)));
  const groupHeight = series.length * BAR_PITCH + GROUP_GAP;
  const height = groups.length * groupHeight;

  const rows = groups.map(({ label, values }, group) => {
    const top = group * groupHeight + GROUP_GAP / 2;
    const bars = values.map((value, index) => {
      const y = top + index * BAR_PITCH;
      const width = Math.max(1, Math.round(((value ?? 0) / largest) * (WIDTH - LABEL_WIDTH - VALUE_WIDTH)));
      return markup`<rect class="s${index % 3}" x="${LABEL_WIDTH}" y="${y + 1}" width="${value ? width : 0}" height="${BAR_PITCH - 2}"/>
<text class="value" x="${LABEL_WIDTH + width + 5}" y="${y + 11.5}">${value === undefined ? 'not measured' : format(value)}</text>`;
    });
    const middle = top + (series.length * BAR_PITCH) / 2 + 4;
    return markup`<text x="${LABEL_WIDTH - 8}" y="${middle}" text-anchor="end">${label}</text>${bars}`;
  });
  const legend = series.map(
    (name, index) =>
      markup`<span><svg width="10" height="10"><rect class="s${index % 3}" width="10" height="10"/></svg> ${name}</span>`,
  );
  return markup`<figure><figcaption><b>${title}</b>${series.length > 1 ? legend : ''}</figcaption>
<svg viewBox="0 0 ${WIDTH} ${height}" role="img" aria-label="${title}">${rows}
<line x1="${LABEL_WIDTH}" x2="${LABEL_WIDTH}" y2="${height}"/></svg></figure>`;
}
