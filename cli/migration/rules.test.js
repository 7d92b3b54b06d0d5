import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import t from 'tap';
import { Buckets } from '#cli/migration/buckets.js';
import { readList } from '#cli/migration/list.js';
import { whyHeldBack } from '#cli/migration/rules.js';
import { holds } from '#test/property.js';
import { scratchDirectory } from '#test/scratch.js';

const directory = scratchDirectory();

async function read(name, content) {
  writeFileSync(join(directory, name), content);
  const rows = [];
  for await (const { row, place, problem } of readList(join(directory, name), () => undefined))
    rows.push(row ? JSON.parse(JSON.stringify(row)) : `${place.replace(/.* line/, 'line')}: ${problem}`);
  return rows;
}

t.test('a list reads the same however it was saved', async (t) => {
  const expected = [{ source: 'a b/é.txt', labels: ['x', 'y'], metadata: { build: '007' } }, { source: 'c' }];
  const csv = 'source,labels,metadata.build\na b/é.txt,"x, y",007\nc,,\n';
  for (const [name, content] of Object.entries({
    'clean.csv': csv,
    'excel.csv': `\ufeffsep=;\r\nSource;Labels;Metadata.build;\r\na b/é.txt;x,y;007;\r\n;;;\r\nc;;;`,
    'unicode.txt': Buffer.from('\ufeffFile\tTags\tmeta:build\r\na b/é.txt\tx;y\t007\r\nc\r\n', 'utf16le'),
    'titled.csv': `Files to move,,\n\n${csv.replaceAll('\n', '\r')}`,
    'lines.jsonl':
      '\ufeff{"source":"a b/é.txt","labels":["x","y"],"metadata":{"build":"007"}},\r\n\r\n// last\n{"path":"c","sha256":null,}',
  })) {
    const rows = (await read(name, content)).map(({ path, ...row }) =>
      path === undefined || path === row.source ? row : path,
    );
    t.same(rows, expected, name);
  }
  t.same(await read('plain.txt', '# mine\r\na,b.txt\r\n\r\nc \r\n'), [{ source: 'a,b.txt' }, { source: 'c' }]);
});

t.test('a bad row is named by its line, and a bad file by its cause', async (t) => {
  t.match(await read('bad.csv', 'source,sha256,modified\na,1.23E+63,\nb,,01/02/2030\nc,,,more\nd,,2030-01-02\n'), [
    /^line 2: sha256 must be/,
    /^line 3: modified must be a day/,
    /^line 4: It has more values/,
    { source: 'd', modified: Date.UTC(2030, 0, 2) },
  ]);
  await t.rejects(read('ansi.csv', Buffer.from('source\né', 'latin1')), /Save it as UTF-8/);
  await t.rejects(read('bare.csv', 'a,b\n'), /no header/);
  await t.rejects(read('open.csv', 'source\n"a\nb'), /not valid CSV/);
});

t.test('any quoted values come back as they were', async (t) => {
  const value = fc.string({ unit: fc.constantFrom(...'ab,;"\t\n é|'), minLength: 1 }).map((text) => `x${text}x`);
  await holds(
    t,
    [fc.array(fc.tuple(value, value), { maxLength: 4 }), fc.constantFrom(',', ';', '\t')],
    async (pairs, delimiter) => {
      const lines = [['source', 'path'], ...pairs].map((cells) =>
        cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(delimiter),
      );
      return (
        JSON.stringify(await read('any.csv', lines.join('\r\n'))) ===
        JSON.stringify(pairs.map(([source, path]) => ({ source, path })))
      );
    },
  );
});

t.test("buckets give each key's items together and in order", async (t) => {
  const buckets = await Buckets.within(directory);
  for (let n = 0; n < 30_000; n++) buckets.add(`key\n${n % 300}`, { n, text: ' \u2028'.repeat(20) });
  const groups = [];
  for await (const group of buckets.groups()) groups.push(group.map(({ n }) => n));
  t.same(
    groups.sort((a, b) => a[0] - b[0]),
    Array.from({ length: 300 }, (_, key) => Array.from({ length: 100 }, (_, n) => n * 300 + key)),
  );
});

t.test('an older copy never replaces a newer one', async (t) => {
  const stored = { sha256: 'a', createdAt: new Date(5000).toISOString() };
  const ours = [{ sha256: 'a', modified: 1000 }];
  const isHeld = (modified, notes, more) => whyHeldBack(stored, { modified, ...more }, notes) !== undefined;
  t.same([isHeld(2000, ours), isHeld(500, ours)], [false, true], "between our own copies, the source's times decide");
  t.same(
    [isHeld(6000, []), isHeld(2000, []), isHeld(undefined, [])],
    [false, true, true],
    "another's bytes yield only to a later change",
  );
  t.ok(isHeld(6000, [], { isNoted: true }), 'and never to a source that has not changed');
  t.notOk(isHeld(500, ours, { followsInList: true }), "a list's order beats times");
});

t.test('no row is lost or invented in silence', async (t) => {
  t.same(await read('fenced.csv', '```csv\nsource\na\n```'), [{ source: 'a' }]);
  await t.rejects(read('array.jsonl', '[\n{"source":"a"}\n]'), /is a JSON array/);
  t.same(await read('plain.txt', 'a\nsrc\nb\n'), [{ source: 'a' }, { source: 'src' }, { source: 'b' }]);
  t.match(await read('quote.csv', 'source,metadata.n\na,"5 inch\nb,y\nc,"z"\n'), [/line 4: A quote .* never closed/]);
  t.same(await read('break.csv', 'source,metadata.n\n\na, "x\n""y"" z"\n'), [
    { source: 'a', metadata: { n: 'x\n"y" z' } },
  ]);
});
