import { destination, type DestinationStream, type Logger, pino, stdTimeFunctions } from 'pino';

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

/** JSON lines on stderr. Callers log named fields and never a header, a query or a body, which may hold secrets. */
export function createLogger(role: string, level: string): Logger {
  return pino(
    {
      level,
      base: { role, pid: process.pid },
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    gathering(destination({ fd: 2, sync: true })),
  );
}
