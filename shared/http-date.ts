/** In milliseconds. Text that is not an HTTP date gives NaN, with which no comparison holds. */
export function parseHttpDate(text: string | undefined): number {
  if (text === undefined || !/^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)/.test(text)) return NaN;
  // The asctime form names no zone, and Date.parse would take the local one.
  return Date.parse(text.endsWith('GMT') ? text : `${text} GMT`);
}

/** Reads seconds or an HTTP date as milliseconds from `now`. */
export function parseRetryAfter(header: string | undefined, now: number): number | undefined {
  const text = header?.trim() ?? '';
  if (/^\d+$/.test(text)) return Number(text) * 1000;
  const time = parseHttpDate(text);
  return Number.isNaN(time) ? undefined : Math.max(0, time - now);
}
