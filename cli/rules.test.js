import { posix, win32 } from 'node:path';
import fc from 'fast-check';
import t from 'tap';
import { parseExpiry, parseLocation, parsePackageSpec, parseQuota } from '#cli/arguments.js';
import { complete } from '#cli/commands/completion.js';
import { COMMAND_SETS } from '#cli/commands/index.js';
import { localNameProblem } from '#cli/files/local-names.js';
import { parsePattern, pathMatcher } from '#cli/files/patterns.js';
import { formatDeclaredStage, parseDeclaredStages } from '#cli/gates.js';
import { parseGrant, withGrant, withoutGrant } from '#cli/grants.js';
import { createProgram } from '#cli/program.js';
import { progressLine } from '#cli/terminal/progress.js';
import { safe } from '#shared/quote.js';
import { Action } from '#shared/api/access.js';
import { formatGrant } from '#shared/api/grant-scope.js';
import { LiveLimits } from '#shared/api/admin.js';
import { foldName } from '#shared/portable-names.js';
import { exactSize, formatBytes, parseSize } from '#shared/sizes.js';

const holds = (t, ...args) => t.doesNotThrow(() => fc.assert(fc.property(...args), { seed: 1, numRuns: 500 }));
const textOf = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 8 });
const usage = { code: 'invalid_input' };

t.test('a place is a repository and a path taken literally', async (t) => {
  t.same(parseLocation('r'), { repository: 'r', path: '', isFolder: true });
  t.same(parseLocation('r/'), { repository: 'r', path: '', isFolder: true });
  t.same(parseLocation('r/a%20b/'), { repository: 'r', path: 'a%20b', isFolder: true });
  t.same(parseLocation('r/e\u0301'), { repository: 'r', path: 'é', isFolder: false });
  for (const text of ['', '/r/a', './a', 'r//', 'r/../a', 'r\\a', 'https://host/r']) {
    t.throws(() => parseLocation(text), usage, text);
  }
});

t.test('a package is named with an exact version, a range or neither', async (t) => {
  t.same(parsePackageSpec('a/b/c'), { group: 'a/b', name: 'c' });
  t.same(parsePackageSpec('c@latest'), { group: '', name: 'c' });
  t.same(parsePackageSpec('c@2024.01.05+7'), { group: '', name: 'c', version: '2024.01.05+7' });
  t.same(parsePackageSpec('c@[1.0,2.0)'), { group: '', name: 'c', range: '[1.0,2.0)' });
  for (const text of ['', 'c@', '@1.0.0', 'a b', 'a//c']) t.throws(() => parsePackageSpec(text), usage, text);
});

t.test('sizes and expiries are exact, and ambiguous ones are refused', async (t) => {
  t.same(['0', '1.5GiB', '2 tb', 'None'].map(parseQuota), ['0', '1610612736', '2000000000000', null]);
  for (const text of ['', '5G', '1.5', '-1', '1,000']) t.throws(() => parseQuota(text), usage, text);
  t.equal(parseExpiry('2d', 0), '1970-01-03T00:00:00.000Z');
  t.equal(parseExpiry('2030-01-31', 0), '2030-01-31T00:00:00Z');
  for (const text of ['3m', '90', '01/02/2030']) t.throws(() => parseExpiry(text, 0), usage, text);
  t.same([0, 1023, 1024, 2 ** 20 - 1, 2 ** 32].map(formatBytes), ['0 B', '1023 B', '1.0 KiB', '1.0 MiB', '4.0 GiB']);
});

t.test(
  'a declared stage reads back as it is shown, and a gate that is mistyped or given twice is refused',
  async (t) => {
    const gates = fc.shuffledSubarray(['approved', 'after=test', 'group=ops']);
    holds(t, gates, (chosen) => {
      const [, prod] = parseDeclaredStages(['test', chosen.length > 0 ? `prod:${chosen.join(', ')}` : 'prod']);
      const [name, shown = ''] = formatDeclaredStage(prod).split(':');
      return name === 'prod' && shown.split(',').sort().join() === chosen.toSorted().join();
    });
    for (const text of [
      'prod:',
      'prod:aproved',
      'prod:approved=no',
      'prod:after',
      'prod:group=a,group=b',
      'prod:after=qa',
    ])
      t.throws(() => parseDeclaredStages([text]), usage, text);
  },
);

t.test('a grant reads back as it is shown, and revoking undoes granting', async (t) => {
  const grant = fc.record(
    {
      repository: fc.constantFrom('*', 'releases'),
      actions: fc.shuffledSubarray(Action.options, { minLength: 1 }),
      pathPrefix: textOf('a', ':', '/', ',', ' ').filter(Boolean),
    },
    { requiredKeys: ['repository', 'actions'] },
  );
  holds(t, grant, (given) => formatGrant(parseGrant(formatGrant(given))) === formatGrant(given));
  holds(t, grant, (given) => withoutGrant(withGrant([], given), given).length === 0);
  t.same(withGrant([parseGrant('r/a/:read')], parseGrant('r/a:list')).map(formatGrant), ['r/a/:read,list']);
  t.equal(withoutGrant([parseGrant('*:read')], parseGrant('r:read')), undefined);
  for (const text of ['r', 'r:', ':read', 'r:write']) t.throws(() => parseGrant(text), usage, text);
});

t.test('patterns match as in a shell', async (t) => {
  const matchesName = (pattern, name) => pathMatcher([pattern])([name]);
  holds(t, textOf('a', 'b', '*', '?'), textOf('a', 'b', '*').filter(Boolean), (pattern, name) => {
    const reference = new RegExp(`^${pattern.replaceAll('?', '.').replaceAll('*', '.*')}$`);
    return matchesName(pattern, name) === reference.test(name);
  });
  t.notOk(matchesName(`${'*a'.repeat(40)}b`, 'a'.repeat(250)));
  t.same(parsePattern('dist/**/*.zip'), { base: 'dist/', segments: ['**', '*.zip'] });
  const paths = ['a.zip', 'x/y/a.zip', 'a.txt', '.a.zip', '.git/a.zip'];
  t.same(
    paths.filter((path) => pathMatcher(['**', '*.zip'])(path.split('/'))),
    ['a.zip', 'x/y/a.zip'],
  );
});

t.test('a pattern has no other wildcards, and opens only the folders that could hold a match', async (t) => {
  for (const name of ['[id]', '{a,b}', '+(a)', '!a', '#a', 'a\\b'])
    t.ok(pathMatcher([`${name}*`])([`${name}.js`]), name);
  t.notOk(pathMatcher(['[ab]*'])(['a']));
  t.ok(pathMatcher(['caf?', '?'])(['cafe\u0301', '😀']), 'a character is one however it is stored');
  const opened = (pattern) =>
    ['a', 'a/b', 'a/b/c', 'x', '.a'].filter((folder) => pathMatcher(pattern.split('/'))(folder.split('/'), true));
  t.same(opened('*'), []);
  t.same(opened('a*/*/*.zip'), ['a', 'a/b']);
  t.same(opened('a*/**'), ['a', 'a/b', 'a/b/c']);
  t.notOk(pathMatcher(['*', '**'])(['a']), 'a file is not beneath itself');
});

t.test('no accepted name leaves the target folder', async (t) => {
  holds(t, textOf('a', 'C:', '.', '..', '/', '\\', ' '), (name) =>
    [posix, win32].every((path) => {
      if (localNameProblem(name, path === win32 ? 'win32' : 'linux')) return true;
      return path.resolve('/root', name) === path.resolve('/root') + path.sep + name.replaceAll('/', path.sep);
    }),
  );
  for (const name of ['a:b', 'x/CON', 'nul.txt', 'a.', 'a /b', 'why?']) {
    t.ok(localNameProblem(name, 'win32') && !localNameProblem(name, 'linux'), name);
  }
  t.equal(foldName('Straße/É'), foldName('STRASSE/e\u0301'));
});

t.test('text for a terminal holds no control, and JSON keeps its value', async (t) => {
  t.equal(safe('a\x1b[2J\n\u009b\u202eб'), 'a\\u001b[2J\\u000a\\u009b\\u202eб');
  holds(
    t,
    textOf('\\', '"', '\x7f', '\u202e', '\u2028', '\ud800', '😀'),
    (text) => JSON.parse(safe(JSON.stringify(text))) === text,
  );
});

t.test('the progress line gives share, speed and time left', async (t) => {
  const progress = { phase: 'receiving', doneBytes: 2 ** 30, totalBytes: 2 ** 32 };
  t.equal(
    progressLine(progress, 2 ** 25, 80),
    'Receiving [====            ]  25% of 4.0 GiB  32.0 MiB/s  1 min 36 s left',
  );
  t.equal(progressLine({ ...progress, totalBytes: undefined }, undefined, 80), 'Receiving  1.0 GiB');
});

t.test('a command that is loaded alone is the same as among all the others', async (t) => {
  const helpOf = (command) => [command.helpInformation(), ...command.commands.map(helpOf)];
  const visible = (program) => program.commands.filter((command) => command.name() !== '__complete');
  const all = visible(await createProgram(['help']));
  for (const { names } of Object.values(COMMAND_SETS).flat()) {
    const alone = visible(await createProgram(['--json', names.at(-1), '--help']));
    t.same(alone.map(helpOf), all.filter((command) => names.includes(command.name())).map(helpOf), names.join(' '));
    t.equal(alone.length, names.length);
  }
  t.same((await createProgram(['--version'])).commands, []);
  t.equal(visible(await createProgram(['--version', 'ls', '--help'])).length, all.length);
});

t.test('completion follows the command tree, and leaves files to the shell', async (t) => {
  const program = await createProgram([]);
  const offered = (line) => complete(program, line.split(' ')).map(([word]) => word);
  t.same(offered('pu'), ['put', 'publish']);
  t.same(offered('help --json rep'), ['repo']);
  t.same(offered('repo rm --y'), ['--yes']);
  t.same(offered('put --jobs get --up'), ['--upload-id']);
  t.same(offered('job list --state f'), ['failed']);
  t.same(offered('job list --state = f'), ['failed']);
  t.same(offered('completion '), ['bash', 'zsh', 'fish']);
  for (const line of ['put ', 'put --token-file ', 'put -- -', '__']) t.same(offered(line), [], line);

  const flags = offered('limits set --').map((flag) => flag.replaceAll('-', ''));
  for (const name of Object.keys(LiveLimits.shape)) t.ok(flags.includes(name.toLowerCase()), name);
});

t.test('a size that is written exactly reads back as itself', async (t) => {
  holds(
    t,
    fc.nat(5000),
    fc.constantFrom(1, 1000, 1024, 1e9, 2 ** 40),
    (count, unit) => parseSize(exactSize(count * unit)) === String(count * unit),
  );
  t.same([2 ** 30, 1.5e9, 1001].map(exactSize), ['1 GiB', '1500 MB', '1001 B']);
});
