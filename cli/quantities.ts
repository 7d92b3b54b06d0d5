import { parseSize } from '../shared/sizes.js';
import { usageError } from './exit.js';

const MAX_BYTES = 2 ** 50;
const SECONDS_PER_UNIT: [RegExp, number][] = [
  [/^s(ec(ond)?s?)?$/, 1],
  [/^m(in(ute)?s?)?$/, 60],
  [/^h((ou)?rs?)?$/, 3600],
  [/^d(ays?)?$/, 86_400],
];
const MAX_SECONDS = 7 * 86_400;

/** Splits "1.5 TB" into its number and its unit. */
function split(flag: string, text: string): [amount: string, unit: string] {
  if (/\d,\d/.test(text))
    throw usageError(`${flag}: a comma may mean thousands or a fraction. Leave it out, or write a point.`);
  const [, amount = '', unit = ''] = /^(\d+(?:\.\d+)?)\s*(\S*)$/.exec(text.trim()) ?? [];
  return [amount, unit];
}

function bytesOf(flag: string, amount: string, unit: string, example: string): number {
  const bytes = Number(unit === '' ? undefined : parseSize(amount + unit));
  if (Number.isNaN(bytes)) throw usageError(`${flag} takes a number with its unit, such as ${example}.`);
  if (bytes < 1 || bytes > MAX_BYTES) throw usageError(`${flag} must be from 1 byte to 1 PiB.`);
  return bytes;
}

/** For an option that takes `4TB` or `500MiB`. */
export function size(flag: string): (text: string) => number {
  return (text) => {
    const [amount, unit] = split(flag, text);
    const prefix = unit.toUpperCase();
    if (/^[KMGTP]$/.test(prefix))
      throw usageError(
        `${flag}: write ${amount}${prefix}B for powers of 1000, or ${amount}${prefix}iB for powers of 1024.`,
      );
    return bytesOf(flag, amount, unit, '500MiB or 4TB');
  };
}

/** For an option that takes `10Gbit`, `100Mbps` or `125MB/s`. Gives bytes a second. */
export function rate(flag: string): (text: string) => number {
  return (text) => {
    const [amount, unit] = split(flag, text);
    const example = '10Gbit or 125MB/s';
    // Only a word, or a "b" whose case can be trusted because the prefix is a capital, tells bits from bytes.
    const [, bits] =
      /^([kmgt]i?)bits?(?:\/s)?$/i.exec(unit) ??
      /^([kmgtKMGT])bps$/.exec(unit) ??
      /^([KMGT])b(?:\/s|E)$/.exec(unit) ??
      [];
    if (bits !== undefined) return bytesOf(flag, amount, `${bits}b`, example) / 8;
    const [, bytes] = /^([kKMGT]i?B)\/s$/.exec(unit) ?? [];
    if (bytes !== undefined) return bytesOf(flag, amount, bytes, example);
    const [prefix] = /^[kmgt]/i.exec(unit.toUpperCase()) ?? [];
    if (prefix === undefined) throw usageError(`${flag} takes a number with its unit, such as ${example}.`);
    throw usageError(`${flag}: write ${amount}${prefix}bit for bits a second, or ${amount}${prefix}B/s for bytes.`);
  };
}

/** For an option that takes `90s`, `15m` or `1h30m`. Gives seconds. */
export function duration(flag: string): (text: string) => number {
  return (text) => {
    const terms = text
      .trim()
      .toLowerCase()
      .split(/(?<=[a-z])\s*(?=\d)/);
    const seconds = terms.reduce((sum, term) => {
      const [amount, unit] = split(flag, term);
      return sum + Number(amount) * (SECONDS_PER_UNIT.find(([name]) => name.test(unit))?.[1] ?? NaN);
    }, 0);
    if (Number.isNaN(seconds)) throw usageError(`${flag} takes a number with its unit, such as 90s, 15m or 2h.`);
    if (seconds < 1 || seconds > MAX_SECONDS) throw usageError(`${flag} must be from 1 second to 7 days.`);
    return seconds;
  };
}

/** For an option that takes `30%`. A bare 0.3 or 30 could mean either. */
export function percentage(flag: string): (text: string) => number {
  return (text) => {
    const [amount, unit] = split(flag, text);
    if ((unit === '%' || amount + unit === '0') && Number(amount) <= 1000) return Number(amount) / 100;
    throw usageError(`${flag} takes a percentage from 0% to 1000%, with its sign.`);
  };
}
