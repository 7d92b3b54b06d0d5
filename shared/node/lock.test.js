import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, existsSync, mkdirSync, readdirSync, renameSync, utimesSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { findRival, lockFolder, openLocked } from '#shared/node/lock.js';
import { scratchDirectory } from '#test/scratch.js';

const refusal = (holder) => new Error(holder);

/** A process that has run `call`, with this module as `lock`, and lives until it is killed. */
async function holding(t, call) {
  const program = `const lock = await import(process.argv[1]); await ${call}; console.log(); process.stdin.resume();`;
  const child = spawn(process.execPath, [
    '--input-type=module',
    '-e',
    program,
    import.meta.resolve('#shared/node/lock.js'),
  ]);
  t.teardown(() => child.kill('SIGKILL'));
  await once(child.stdout, 'data');
  return child;
}

async function kill(child) {
  child.kill('SIGKILL');
  await once(child, 'exit');
}

t.test('a suspended holder keeps its lock, and a killed one loses it at once', async (t) => {
  const [folder, file] = ['folder', 'file'].map((name) => join(scratchDirectory(), name));
  const child = await holding(
    t,
    `lock.lockFolder(${JSON.stringify(folder)}); lock.openLocked(${JSON.stringify(file)}, 'exclusive')`,
  );
  child.kill('SIGSTOP');
  await t.rejects(lockFolder(folder, refusal), { message: `Process ${child.pid}` });
  t.equal(openLocked(file, 'shared'), undefined);

  await kill(child);
  closeSync(openLocked(file, 'exclusive'));
  await (await lockFolder(folder, refusal)).release();
  t.notOk(existsSync(folder), 'nothing is left');
});

t.test('of those that clear a dead lock together, at most one wins', async (t) => {
  const folder = join(scratchDirectory(), 'lock');
  mkdirSync(folder);
  writeFileSync(join(folder, `${process.pid}-1-earlier@${encodeURIComponent(hostname())}`), '');
  const results = await Promise.allSettled(Array.from({ length: 8 }, () => lockFolder(folder, refusal)));
  const winners = results.flatMap(({ value }) => value ?? []);
  t.ok(winners.length <= 1);
  for (const winner of winners) await winner.release();
  t.ok(await (await lockFolder(folder, refusal)).isHeld());
});

t.test('a holder on another host is believed until its lock lapses', async (t) => {
  const rivalOf = (holder) =>
    findRival({ host: 'here', others: () => [{ name: 'lock', holder }], remove: async () => {} });
  const holder = { pid: process.pid, started: '1', host: 'there' };
  t.ok(await rivalOf(holder));
  t.ok(await rivalOf({ ...holder, until: '2999-01-01T00:00:00Z' }));
  t.notOk(await rivalOf({ ...holder, until: '2001-01-01T00:00:00Z' }));
});

t.test('a lock from an earlier boot is void, although its process id lives again', async (t) => {
  const folder = join(scratchDirectory(), 'lock');
  await holding(t, `lock.lockFolder(${JSON.stringify(folder)})`);
  await t.rejects(lockFolder(folder, refusal));
  const [name] = readdirSync(folder);
  renameSync(join(folder, name), join(folder, name.replace(/-\w{8}_/, '-earlier0_')));
  await t.resolves(lockFolder(folder, refusal));
});

t.test("another host's lock lapses once it has gone two minutes without renewal", async (t) => {
  const folder = join(scratchDirectory(), 'lock');
  const theirs = join(folder, '7-1-earlier@there');
  mkdirSync(folder);
  writeFileSync(theirs, '');
  const age = (seconds) => utimesSync(theirs, 0, Date.now() / 1000 - seconds);
  age(100);
  await t.rejects(lockFolder(folder, refusal));
  age(130);
  await t.resolves(lockFolder(folder, refusal));
});
