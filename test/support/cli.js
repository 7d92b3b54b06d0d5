import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { cleanEnvironment } from './processes.js';
import { scratchDirectory } from './scratch.js';
import { SLUICE } from './serve.js';

/**
 * The `sluice` command in a new working directory, `cwd`. It has `env` and can find no local server of the developer's.
 * `run` gives `{status, stdout, stderr, bytes}`, and `json` the parsed result of a command that must succeed.
 */
export function shell(env = {}) {
  const cwd = scratchDirectory();

  function start(args, options = {}) {
    const environment = cleanEnvironment({ SLUICE_DATA: cwd, ...env, ...options.env });
    const child = spawn(process.execPath, [SLUICE, ...args], { cwd, env: environment });
    child.stdin.on('error', () => undefined);
    let stderr = '';
    child.stderr.setEncoding('utf8').on('data', (text) => (stderr += text));
    const done = Promise.all([once(child, 'close'), buffer(child.stdout)]).then(([[status, signal], bytes]) => ({
      status: status ?? signal,
      stdout: String(bytes),
      stderr,
      bytes,
    }));
    return { child, done };
  }

  function run(args, options = {}) {
    const { child, done } = start(args, options);
    child.stdin.end(options.input);
    return done;
  }

  async function json(args, options) {
    const { status, stdout, stderr } = await run([...args, '--json'], options);
    if (status !== 0) throw new Error(`sluice ${args.join(' ')} exited with ${status}: ${stderr}`);
    return JSON.parse(stdout);
  }

  return { cwd, start, run, json };
}

/**
 * A proxy in front of `upstream` that lasts as long as the test `t`. Each request for bytes takes the next of `faults`,
 * and is listed in `seen`. A fault is `(response, forward, request)`, where `forward()` gives the real answer.
 */
export async function faultProxy(t, upstream, faults = [], { applies = /\/content/ } = {}) {
  const seen = [];
  const server = createServer((incoming, response) => {
    async function forward() {
      const { method, headers } = incoming;
      const outgoing = request(upstream + incoming.url, { method, headers, agent: false });
      incoming.on('error', () => outgoing.destroy()).pipe(outgoing);
      const [answer] = await once(outgoing, 'response');
      return { status: answer.statusCode, headers: answer.headers, body: await buffer(answer) };
    }
    const watched = applies.test(incoming.url);
    const fault = (watched && faults[seen.push(incoming) - 1]) || altered(() => undefined);
    Promise.resolve(fault(response, forward, incoming)).catch(() => response.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, seen };
}

/** The real answer, after `change` has had its way with `{status, headers, body}`. */
export function altered(change) {
  return async (response, forward) => {
    const answer = await forward();
    change(answer);
    response.writeHead(answer.status, answer.headers).end(answer.body);
  };
}

/** The real answer's first `count` bytes, and then silence. */
export function stallAfter(count, then) {
  return async (response, forward) => {
    const { status, headers, body } = await forward();
    response.writeHead(status, headers).write(body.subarray(0, count), () => then?.(response));
  };
}

export function cutAfter(count) {
  return stallAfter(count, (response) => response.socket.end());
}

/** An answer that never reached Sluice. */
export function answer(status, headers, body) {
  return (response, _, incoming) => incoming.resume().on('end', () => response.writeHead(status, headers).end(body));
}
