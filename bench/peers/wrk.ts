import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { shell } from '../../ops/processes/programs.js';
import type { PeerSetup } from './setup.js';

export interface WrkOptions {
  connections: number;
  seconds: number;
  /** In Lua. */
  script?: string | undefined;
}

/** Asks for the URL with 1, 2 and so on appended. */
export function eachPathInTurn(paths: number): string {
  return `
    local requests, n = {}, 0
    init = function() for i = 1, ${paths} do requests[i] = wrk.format("GET", wrk.path .. i) end end
    request = function() n = n % ${paths} + 1; return requests[n] end`;
}

export async function requestsPerSecond(
  { directory, authorization }: Pick<PeerSetup, 'directory' | 'authorization'>,
  URL: string,
  { connections, seconds, script = '' }: WrkOptions,
): Promise<number> {
  const SCRIPT = join(directory, 'requests.lua');
  await writeFile(SCRIPT, script);
  const options = `-t 1 -c ${connections} -d ${seconds}s --timeout 10s -s "$SCRIPT" -H "$AUTH"`;
  const report = await shell(`wrk ${options} "$URL"`, { URL, SCRIPT, AUTH: authorization });
  const rate = /Requests\/sec:\s+([\d.]+)/.exec(report)?.[1];
  if (rate === undefined || /Non-2xx|Socket errors/.test(report)) throw new Error(`Requests failed:\n${report}`);
  return Number(rate);
}
