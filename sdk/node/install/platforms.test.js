import fc from 'fast-check';
import t from 'tap';
import { isInUse, PathRules, switchSteps } from '#sdk/node/install/platforms.js';
import { holds } from '#test/property.js';

function problems(platform, ...paths) {
  const rules = new PathRules(platform);
  return paths.map((path) => rules.problemOf(path.split('/')) ?? 'fine');
}

t.test('Windows refuses reserved names, and paths that differ only in case', async (t) => {
  const paths = ['lib/aux.txt', 'COM1/x', 'a:stream', 'end./x', 'README', 'Readme', 'LIB/b', 'lib/b', 'auxiliary'];
  t.match(problems('win32', ...paths), [
    /device/,
    /device/,
    /one of/,
    /dot/,
    /^fine/,
    /"README"/,
    /"lib"/,
    /^fine/,
    /^fine/,
  ]);
  t.same(new Set(problems('linux', ...paths)), new Set(['fine']));
});

t.test('a name is measured as its disk measures it', async (t) => {
  t.match(problems('linux', 'a'.repeat(255), 'a'.repeat(256), 'é'.repeat(128)), [/^fine/, /longer/, /longer/]);
  t.same(problems('win32', 'é'.repeat(128)), ['fine']);
});

t.test('no two paths that Windows accepts are one file there', (t) => {
  const path = fc
    .array(fc.constantFrom('a', 'A', 'b', 'é', 'É'), { minLength: 1, maxLength: 3 })
    .map((names) => names.join('/'));
  return holds(t, [fc.uniqueArray(path)], (paths) => {
    const verdicts = problems('win32', ...paths);
    const accepted = paths.filter((_, index) => verdicts[index] === 'fine');
    return new Set(accepted.map((each) => each.toUpperCase())).size === accepted.length;
  });
});

t.test('a switch is one rename, but on Windows a junction takes the place of the last', async (t) => {
  t.same(switchSteps('linux', '/opt/shop', '1.0.0-ab').slice(1), [
    { link: '/opt/shop/.sluice-next', target: '1.0.0-ab', type: 'dir' },
    { rename: '/opt/shop/.sluice-next', to: '/opt/shop/current' },
  ]);
  t.same(switchSteps('win32', 'C:\\shop', '1.0.0-ab').slice(1), [
    { link: 'C:\\shop\\.sluice-next', target: 'C:\\shop\\1.0.0-ab', type: 'junction' },
    { remove: 'C:\\shop\\current' },
    { rename: 'C:\\shop\\.sluice-next', to: 'C:\\shop\\current' },
  ]);
});

t.test('a file in use is told from a failure', async (t) => {
  t.same(
    ['EBUSY', 'EPERM', 'EIO'].map((code) => isInUse('win32', code)),
    [true, true, false],
  );
  t.same(
    ['EBUSY', 'EPERM', 'EIO'].map((code) => isInUse('linux', code)),
    [true, false, false],
  );
});
