// PgBouncer refuses or drops settings in the start-up message, and the driver has no documented hook for a new connection.
// So this file wraps the driver's own opening of one, and package.json pins the driver's exact version.
import { SettingsError } from '../../shared/node/variables.js';

const DATA_ROW = 'D'.charCodeAt(0);
const ERROR_RESPONSE = 'E'.charCodeAt(0);
const READY_FOR_QUERY = 'Z'.charCodeAt(0);
/** From a row's start to the text of its first column. */
const FIRST_VALUE = 11;
const ANSWER_MS = 3000;
const COMPARISONS = 5;

/** A connection that has signed in, and that the driver's pool has not taken over yet. */
export interface Opened {
  socket: { ondata: (chunk: Buffer) => void; write(bytes: Buffer): void; destroy(): void };
  backend: { pid: number };
  host: string | null;
  port: number;
}

interface Internals {
  open: (options: object, ...rest: unknown[]) => Promise<Opened>;
  Query: (text: string) => Buffer;
  Frames: (onFrame: (type: number, bytes: Buffer, start: number, end: number) => void) => { push(chunk: Buffer): void };
  error: (bytes: Buffer, start: number, end: number) => { message: string; code: string };
}

function load(file: string): Promise<Internals>;
function load(file: string): Promise<unknown> {
  // eslint-disable-next-line no-restricted-syntax -- the driver's package does not export these files
  return import(new URL(file, import.meta.resolve('postgres')).href);
}

const [{ open }, protocol] = await Promise.all([load('startup.js'), load('protocol.js')]);

/** By host and port. */
const sessionPoolers = new Set<string>();

/** Gives the first value of each row. */
async function query({ socket }: Opened, text: string): Promise<string[]> {
  const { ondata } = socket;
  let timer: NodeJS.Timeout | undefined;
  try {
    return await new Promise((resolve, reject) => {
      const values: string[] = [];
      const fail = ({ message, code }: { message: string; code: string }): void =>
        reject(Object.assign(new Error(message), { code }));
      const frames = protocol.Frames((type, bytes, start, end) => {
        if (type === DATA_ROW) values.push(bytes.toString('utf8', start + FIRST_VALUE, end));
        if (type === ERROR_RESPONSE) fail(protocol.error(bytes, start, end));
        if (type === READY_FOR_QUERY) resolve(values);
      });
      timer = setTimeout(fail, ANSWER_MS, { message: 'a new connection got no answer', code: 'CONNECT_TIMEOUT' });
      socket.ondata = (chunk) => frames.push(Buffer.from(chunk));
      socket.write(protocol.Query(text));
    });
  } finally {
    clearTimeout(timer);
    socket.ondata = ondata;
  }
}

/** In session mode, each of two clients keeps a server process of its own. */
async function requireSessionMode(own: Opened, openAnother: () => Promise<Opened>): Promise<void> {
  const pooler = `${String(own.host)} ${own.port}`;
  if (sessionPoolers.has(pooler)) return;
  const other = await openAnother();
  const [owns, others] = [new Set<string>(), new Set<string>()];
  const processOf = async (client: Opened): Promise<string> => String(await query(client, 'select pg_backend_pid()'));
  try {
    for (let round = 0; round < COMPARISONS; round++) {
      owns.add(await processOf(own)).add(await processOf(own));
      others.add(await processOf(other));
    }
  } finally {
    other.socket.destroy();
  }
  if (owns.size + others.size > 2 || new Set([...owns, ...others]).size < 2) {
    throw new SettingsError(
      'The database is behind a pooler in transaction mode, and Sluice needs whole sessions for its settings and locks. ' +
        'Set pool_mode = session in PgBouncer, or connect to PostgreSQL itself.',
    );
  }
  sessionPoolers.add(pooler);
}

/** Opens a connection for one of the driver's pools, with the settings in force. They never reach a shared session. */
export async function openSession(
  settings: Record<string, string | number>,
  options: object,
  ...rest: unknown[]
): Promise<Opened> {
  const calls = Object.entries(settings).map(([name, value]) => `set_config('${name}', '${value}', false)`);
  const applying = `select ${calls.join()}`;
  const opened = await open(options, ...rest);
  try {
    // A pooler makes up the process id that it gives its client.
    const isDirect = (await query(opened, `${applying} where pg_backend_pid() = ${opened.backend.pid}`)).length > 0;
    if (isDirect) return opened;
    await requireSessionMode(opened, () => open(options, ...rest));
    await query(opened, applying);
    return opened;
  } catch (error) {
    opened.socket.destroy();
    throw error;
  }
}
