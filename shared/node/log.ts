import { destination, type DestinationStream, type Logger, pino } from 'pino';

export type { Logger };

/** Writes the lines of one turn of the event loop together: a write for each cost a small download a twentieth of its time. */
function gathering(output: DestinationStream): DestinationStream {
  let lines = '';
  const flush = (): void => {
    if (lines !== '') output.write(lines);
    lines = '';
  };
  process.on('exit', flush);
  return {
    write(line) {
      if (lines === '') setImmediate(flush);
      lines += line;
    },
  };
}

let stamp = { at: 0, text: '' };

/** A busy gateway logs many lines in one millisecond, and formatting a date costs as much as the rest of a line. */
function isoTime(): string {
  const at = Date.now();
  if (at !== stamp.at) stamp = { at, text: `,"time":"${new Date(at).toISOString()}"` };
  return stamp.text;
}

/** JSON lines on stderr. Callers log named fields and never a header, a query or a body, which may hold secrets. */
export function createLogger(role: string, level: string): Logger {
  return pino(
    {
      level,
      base: { role, pid: process.pid },
      timestamp: isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    gathering(destination({ fd: 2, sync: true })),
  );
}
