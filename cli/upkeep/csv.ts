import { safe } from '../terminal/text.js';

/** Where a formula could begin. In many languages a spreadsheet splits at semicolons, and then ignores our quotes. */
const FORMULA_START = /(^|;)(?=[\s"]*[=+\-@＝＋－＠])/g;

/** One record by RFC 4180, with its line end. An apostrophe keeps as text what a spreadsheet would run. */
export function csvRecord(cells: readonly string[]): string {
  const quoted = cells.map((cell) => `"${safe(cell).replace(FORMULA_START, "$1'").replaceAll('"', '""')}"`);
  return `${quoted.join(',')}\r\n`;
}
