// Loaded with --require into every thread of a real Sluice. For files below FAULTY_DISK_STORE it journals what has
// been synced, so that a test can take away the rest, and it fails the calls that the test names in a file.
const fs = require('node:fs');
const { syncBuiltinESMExports } = require('node:module');
const { dirname, join } = require('node:path');
const { promisify } = require('node:util');

const { FAULTY_DISK_STORE: store, FAULTY_DISK_STATE: state } = process.env;

const journal = (entry) => fs.appendFileSync(join(state, 'journal'), `${JSON.stringify(entry)}\n`);

/** A fault file holds `{code, afterBytes}`, and fires once. The code SIGSTOP freezes the process instead. */
function injectFault(call, path, bytes) {
  const file = join(state, `fail-${call}`);
  if (!fs.existsSync(file)) return;
  const { code, afterBytes = 0 } = JSON.parse(fs.readFileSync(file, 'utf8'));
  if (bytes < afterBytes) return;
  fs.rmSync(file);
  journal({ failed: call, path });
  if (code === 'SIGSTOP') process.kill(process.pid, code);
  else throw Object.assign(new Error(`${code}: injected`), { code });
}

/** Counts calls of every kind down in the file `fail-nth`. For the last one, gives whether it fails before or after it has taken effect. */
function countDown(path) {
  const file = join(state, 'fail-nth');
  const fault = fs.existsSync(file) && JSON.parse(fs.readFileSync(file, 'utf8') || 'null');
  if (!fault || fault.left === 0) return undefined;
  fs.writeFileSync(file, JSON.stringify({ ...fault, left: fault.left - 1 }));
  if (fault.left > 1) return undefined;
  journal({ failed: 'nth', path });
  return fault.when === 'after' ? 'after' : 'before';
}

const injectedError = () => Object.assign(new Error('EIO: injected'), { code: 'EIO' });

async function counted(path, call) {
  const when = countDown(path);
  if (!when) return call();
  if (when === 'after') await (await call())?.close?.();
  throw injectedError();
}

function watch(handle, path) {
  const { read, write } = handle;
  handle.read = (...args) => counted(path, () => read.apply(handle, args));
  handle.write = async (...args) => {
    injectFault('write', path, fs.fstatSync(handle.fd).size);
    return counted(path, () => write.apply(handle, args));
  };
  for (const name of ['sync', 'datasync']) {
    const sync = handle[name];
    handle[name] = async () => {
      // A sync covers only what was there when it began.
      const stats = fs.fstatSync(handle.fd);
      const covered = stats.isDirectory() ? { names: fs.readdirSync(path) } : { size: stats.size };
      injectFault(stats.isDirectory() ? 'directory-sync' : 'sync', path, stats.size);
      await counted(path, () => sync.call(handle));
      journal({ synced: path, ...covered });
    };
  }
}

/** The file `refuse-writes` holds `{path, code}`, and counts for as long as it is there. */
function refusing(call, isWrite = () => true) {
  return async (path, ...rest) => {
    const refusal = JSON.parse(
      (await fs.promises.readFile(join(state, 'refuse-writes'), 'utf8').catch(() => '')) || 'null',
    );
    if (refusal && String(path).startsWith(refusal.path) && isWrite(...rest))
      throw Object.assign(new Error(`${refusal.code}: injected`), { code: refusal.code });
    return call(path, ...rest);
  };
}

const open = refusing(fs.promises.open, (flags) => flags !== 'r');
fs.promises.writeFile = refusing(fs.promises.writeFile);
fs.promises.access = refusing(fs.promises.access, (mode) => mode === fs.constants.W_OK);
// Only the shards: marks and probes are written beside them at moments that no test chooses.
const isWatched = (path) =>
  typeof path === 'string' && path.startsWith(store) && /^\/[0-9a-f]{2}(\/|$)/.test(path.slice(store.length));
for (const name of ['rm', 'unlink']) {
  const remove = refusing(fs.promises[name]);
  fs.promises[name] = (path, ...rest) =>
    isWatched(path) ? counted(path, () => remove(path, ...rest)) : remove(path, ...rest);
}
fs.promises.open = async (path, ...rest) => {
  if (!isWatched(path)) return open(path, ...rest);
  const handle = await counted(path, () => open(path, ...rest));
  if (rest[0] === 'wx') journal({ created: path, directory: dirname(path) });
  watch(handle, path);
  return handle;
};

// Readers use plain descriptors. Their calls have no effect on the disk, so each fails before it is made.
const pathsRead = new Map();
function failIfDue(path) {
  if (isWatched(path) && countDown(path)) throw injectedError();
}
const real = { ...fs };
fs.openSync = (path, ...rest) => {
  failIfDue(path);
  const fd = real.openSync(path, ...rest);
  pathsRead.set(fd, path);
  return fd;
};
fs.readSync = (fd, ...rest) => {
  failIfDue(pathsRead.get(fd));
  return real.readSync(fd, ...rest);
};
function replacePromisified(name, call) {
  fs[name] = Object.assign((...args) => real[name](...args), { [promisify.custom]: call });
}
replacePromisified('open', async (path, ...rest) => {
  failIfDue(path);
  const fd = await promisify(real.open)(path, ...rest);
  pathsRead.set(fd, path);
  return fd;
});
replacePromisified('read', async (fd, ...rest) => {
  failIfDue(pathsRead.get(fd));
  return promisify(real.read)(fd, ...rest);
});
replacePromisified('fsync', async (fd) => {
  const [path, { size }] = [pathsRead.get(fd), fs.fstatSync(fd)];
  failIfDue(path);
  await promisify(real.fsync)(fd);
  journal({ synced: path, size });
});
syncBuiltinESMExports();
