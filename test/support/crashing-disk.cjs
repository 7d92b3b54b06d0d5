// Loaded with --require into a client. It counts the calls that change the disk below CRASH_ROOT, and kills the process
// with SIGKILL before the one numbered CRASH_AT. First it writes into CRASH_IMAGES what a power loss could have left:
// in `synced` only what has been synced, in `names` every name but only synced data, and in `mixed` each name by chance.
// With CRASH_SKIP, calls on paths that hold this text are not counted.
const childProcess = require('node:child_process');
const fs = require('node:fs');
const { createHash } = require('node:crypto');
const { syncBuiltinESMExports } = require('node:module');
const { join } = require('node:path');
const { promisify } = require('node:util');

const { CRASH_ROOT: root, CRASH_AT: crashAt, CRASH_IMAGES: images, CRASH_SKIP: skipped = '\0' } = process.env;
const real = { ...fs };

/** By inode. Each keeps a descriptor open, so that its number is not used again. */
const nodes = new Map();

function nodeAt(path) {
  const seen = real.lstatSync(path, { throwIfNoEntry: false });
  if (!seen) return undefined;
  if (seen.isSymbolicLink()) return { target: real.readlinkSync(path) };
  if (!nodes.has(seen.ino)) {
    const empty = seen.isDirectory() ? { names: new Map() } : { bytes: '' };
    nodes.set(seen.ino, { fd: real.openSync(path, 'r'), mode: seen.mode, ...empty });
  }
  return nodes.get(seen.ino);
}

function namesIn(fd) {
  const folder = `/proc/self/fd/${fd}/`;
  const names = real.fstatSync(fd).nlink === 0 ? [] : real.readdirSync(folder);
  return new Map(names.map((name) => [name, nodeAt(folder + name)]).filter(([, node]) => node));
}

/** What a sync that begins now will have made durable when it ends. */
function beginSync(fd) {
  const [seen, path] = [real.fstatSync(fd), real.readlinkSync(`/proc/self/fd/${fd}`)];
  if (!path.startsWith(root)) return () => undefined;
  const node = nodeAt(path);
  const covered = seen.isDirectory() ? { names: namesIn(node.fd) } : { bytes: real.readFileSync(path) };
  return () => Object.assign(node, covered, { mode: seen.mode });
}

function settle(node) {
  if (node.target) return;
  beginSync(node.fd)();
  node.names?.forEach(settle);
}

function writeImage(node, path, hasReachedDisk) {
  if (node.target) return real.symlinkSync(node.target, path);
  if (!node.names) real.writeFileSync(path, node.bytes);
  else {
    real.mkdirSync(path);
    const now = namesIn(node.fd);
    for (const name of new Set([...node.names.keys(), ...now.keys()])) {
      const child = (hasReachedDisk(join(path, name).slice(images.length)) ? now : node.names).get(name);
      if (child) writeImage(child, join(path, name), hasReachedDisk);
    }
  }
  real.chmodSync(path, node.mode);
}

let count = 0;
let isCrashing = false;

function step(target) {
  const path = typeof target === 'number' ? real.readlinkSync(`/proc/self/fd/${target}`) : String(target);
  if (isCrashing || !path.startsWith(root) || path.includes(skipped) || ++count !== Number(crashAt)) return;
  isCrashing = true;
  const byChance = (name) => createHash('md5').update(`${crashAt} ${name}`).digest()[0] < 128;
  for (const [name, hasReachedDisk] of Object.entries({ synced: () => false, names: () => true, mixed: byChance }))
    writeImage(nodeAt(root), join(images, name), hasReachedDisk);
  process.kill(process.pid, 'SIGKILL');
}

function counting(owner, names) {
  for (const name of names) {
    const call = owner[name];
    owner[name] = (...args) => {
      step(name.startsWith('symlink') ? args[1] : args[0]);
      return call(...args);
    };
  }
}

settle(nodeAt(root));
counting(fs, ['mkdirSync', 'symlinkSync', 'writeFileSync', 'fchmodSync', 'unlinkSync', 'rmdirSync']);

const execFile = promisify(childProcess.execFile);
childProcess.execFile = Object.assign(() => undefined, {
  async [promisify.custom](program, args) {
    step(args.at(-1));
    await execFile(program, args);
    if (program === 'sync' && args.at(-1).startsWith(root)) settle(nodeAt(root));
  },
});

fs.fsync = (fd, callback) => {
  step(fd);
  const end = beginSync(fd);
  real.fsync(fd, (error) => callback(error ?? void end()));
};

const { open } = fs.promises;
fs.promises.open = async (path, ...rest) => {
  const handle = await open(path, ...rest);
  for (const name of ['writev', 'writeFile']) {
    const write = handle[name].bind(handle);
    handle[name] = (...args) => write(...args).finally(() => step(handle.fd));
  }
  for (const name of ['sync', 'datasync']) {
    const sync = handle[name].bind(handle);
    handle[name] = async () => {
      step(handle.fd);
      const end = beginSync(handle.fd);
      await sync().then(end);
    };
  }
  return handle;
};
fs.promises.writeFile = async (path, data, { flag = 'w', mode, flush } = {}) => {
  const handle = await fs.promises.open(path, flag, mode);
  await handle.writeFile(data);
  if (flush) await handle.sync();
  await handle.close();
};
counting(fs.promises, ['mkdir', 'rename', 'symlink', 'rm', 'unlink', 'chmod']);
syncBuiltinESMExports();
