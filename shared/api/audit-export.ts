import { safe } from '../quote.js';
import { AuditRecord } from './history.js';

/** Where a formula could begin. In many languages a spreadsheet splits at semicolons, and then ignores our quotes. */
const FORMULA_START = /(^|;)(?=[\s"]*[=+\-@＝＋－＠])/g;

/** One record by RFC 4180, with its line end. An apostrophe keeps as text what a spreadsheet would run. */
export function csvRecord(cells: readonly string[]): string {
  const quoted = cells.map((cell) => `"${safe(cell).replace(FORMULA_START, "$1'").replaceAll('"', '""')}"`);
  return `${quoted.join(',')}\r\n`;
}

const COLUMNS = AuditRecord.keyof().options;

export const AUDIT_FORMATS = {
  jsonl: { head: '', line: (record: AuditRecord) => `${safe(JSON.stringify(record))}\n` },
  csv: {
    head: csvRecord(COLUMNS),
    line: (record: AuditRecord) =>
      csvRecord(COLUMNS.map((column) => (column === 'data' ? JSON.stringify(record.data) : (record[column] ?? '')))),
  },
};
