import fc from 'fast-check';
import t from 'tap';
import { MAX_MANIFEST_BYTES } from '#shared/limits.js';
import { parseManifest, showManifest } from '#shared/packages/manifest.js';
import { toStrictJson } from '#shared/typed-json.js';

const RUNS = { seed: 1, numRuns: 1000 };
const MANIFEST = {
  group: 'Acme/Tools',
  name: 'App',
  version: '2024.01.05',
  title: 'Café 🚀',
  icon: 'https://a.test/i',
};
const CLEAN = JSON.stringify(MANIFEST, null, 2);

const parse = (saved) => parseManifest(Buffer.from(saved));
const withMembers = (text) => `{"name":"a","version":"1.0.0",${text}}`;
const invalid = (message) => ({ reason: 'manifest_invalid', message });

t.test('a manifest as people save it reads the same as the clean file', async (t) => {
  const expected = {
    identity: { group: 'Acme/Tools', name: 'App', version: '2024.01.05' },
    json: JSON.stringify(MANIFEST),
  };
  for (const [form, saved] of Object.entries({
    clean: CLEAN,
    'UTF-8 with a BOM': `\ufeff${CLEAN}`,
    'UTF-16LE with a BOM': Buffer.from(`\ufeff${CLEAN}`, 'utf16le'),
    'UTF-16BE with a BOM': Buffer.from(`\ufeff${CLEAN}`, 'utf16le').swap16(),
    CRLF: `${CLEAN}\n`.replaceAll('\n', '\r\n'),
    comments: `// first\n${CLEAN.replace('"name":', '/* "name": "b", */ "name": // why\n')} // last`,
    'a trailing comma': CLEAN.replace('\n}', ', /* none */\n}'),
  })) {
    t.strictSame(parse(saved), expected, form);
  }
});

t.test('an absent, a null and an empty group are one group', async (t) => {
  for (const member of ['', '"group":null', '"group":""']) t.equal(parse(withMembers(member)).identity.group, '');
});

t.test('the rest of a manifest is kept as written, whatever it holds', async (t) => {
  for (const members of [
    '"tags":"one","dependencies":"a:[1.0.0,2.0.0)"',
    '"tags":["a",7],"dependencies":["g/n:*","g:n:1.0.0","???"],"title":null,"description":{}',
    '"createdDate":"2020-01-02 03:04:05Z","repackageHistory":[{"name":"b","version":"old"}]',
    '"__proto__":{"group":"x"},"constructor":1',
    '"big":12345678901234567890123,"huge":1e999',
    String.raw`"nul\u0000":"\u0000","lone":"\ud800"`,
  ]) {
    const json = withMembers(members);
    t.strictSame(parse(json), { identity: { group: '', name: 'a', version: '1.0.0' }, json }, members);
  }
});

t.test('a bad identity is refused, naming the field', async (t) => {
  for (const [saved, message] of [
    ['{"version":"1.0.0"}', /"name" is required\./],
    ['{"name":"a","version":null}', /"version" is required/],
    ['{"Name":"a","version":"1.0.0"}', /"name" is required; rename the key "Name"/],
    ['{"x":{"name":"a"},"version":"1.0.0"}', /"name" is required/],
    ['{"name":"a","version":1.5}', /"version" must be a string/],
    ['{"name":["a"],"version":"1.0.0"}', /"name" must be a string/],
    ['{"name":"a","version":"v1.2.3"}', /"version" must be three numbers.*"v1.2.3"/],
    ['{"name":"a\\u0000","version":"1.0.0"}', /"name" must hold only.*"a\\u0000"/],
    [withMembers('"group":"a//b"'), /"group" must have no segment/],
    [withMembers('"n\\u0061me":"b"'), /"name" is given more than once/],
    ['[]', /must hold a JSON object/],
    [' \r\n', /is empty/],
  ]) {
    t.throws(() => parse(saved), invalid(message), JSON.stringify(saved));
  }
});

t.test('bytes that are not text are refused with the remedy', async (t) => {
  const legacy = Buffer.from(withMembers('"title":"Café"'), 'latin1');
  t.throws(() => parse(legacy), invalid(/save upack.json as UTF-8/));
  t.throws(() => parse(Buffer.from('\ufeff"\ud800"', 'utf16le')), invalid(/save upack.json as UTF-8/));
});

t.test('broken JSON is refused with its line and column', async (t) => {
  const expected = { ...invalid(/line 3, column 3: comma expected/), details: { line: 3, column: 3 } };
  t.throws(() => parse('{\r\n  "name": "a"\r\n  "version": "1.0.0"\r\n}'), expected);
  t.throws(() => parse('{“name”: "a"}'), invalid(/line 1, column 2: .*“name”/));
  t.throws(() => parse('{"path": "C:\\Users"}'), invalid(/line 1, column 10: invalid escape/));
  t.throws(() => parse('{"name": "a"'), invalid(/line 1, column 13: .* at its end/));
});

t.test('a manifest may reach its limits but not pass them', async (t) => {
  const nested = (depth) => withMembers(`"x":${'['.repeat(depth - 1)}${']'.repeat(depth - 1)}`);
  t.equal(parse(nested(32)).identity.name, 'a');
  for (const depth of [33, 400_000])
    t.throws(() => parse(nested(depth)), { reason: 'limit_exceeded', message: /32 deep/ });
  t.equal(parse(CLEAN + ' '.repeat(MAX_MANIFEST_BYTES - Buffer.byteLength(CLEAN))).identity.name, 'App');
  t.throws(() => parse(' '.repeat(MAX_MANIFEST_BYTES + 1)), { reason: 'limit_exceeded', message: /larger than/ });
});

t.test('any JSON keeps its text, less its layout', async (t) => {
  const property = fc.property(fc.jsonValue({ maxDepth: 8, stringUnit: 'binary' }), (value) => {
    const typed = JSON.stringify(value, null, 1).replace(/\n *[\]}]/g, ', // end$&');
    return toStrictJson(Buffer.from(typed), 'a.json') === JSON.stringify(value);
  });
  t.doesNotThrow(() => fc.assert(property, RUNS));
});

t.test('any text gives strict JSON or a refusal', async (t) => {
  const token = fc.constantFrom(...'{}[],:"\\-.e01 \n\t\0\u00a0', '"a"', '"a":', 'null', '//', '/*', '*/', '\\u');
  const property = fc.property(fc.string({ unit: token, maxLength: 7 }), (text) => {
    try {
      return JSON.parse(toStrictJson(Buffer.from(text), 'a.json')) !== undefined;
    } catch (error) {
      return error.reason === 'invalid_json';
    }
  });
  t.doesNotThrow(() => fc.assert(property, { ...RUNS, numRuns: 10_000 }));
});

t.test('a group in another case is refused, as a name is', async (t) => {
  const parse = (manifest) => () => parseManifest(Buffer.from(JSON.stringify({ version: '1.0.0', ...manifest })));
  t.throws(parse({ Name: 'app' }), { message: /"Name"/ });
  t.throws(parse({ name: 'app', Group: 'tools' }), { message: /"Group"/ });
});

t.test('a manifest is shown with every digit of its numbers, and its text untouched', async (t) => {
  const isKept = (number, text) => {
    const shown = showManifest(`{"number":${number},"text":${JSON.stringify(text)}}`);
    return BigInt(shown.number) === number && shown.text === text;
  };
  const text = fc.string({ unit: fc.constantFrom('"', '\\', '12345678901234567890', ':', 'e') });
  t.doesNotThrow(() => fc.assert(fc.property(fc.bigInt({ min: -(10n ** 20n), max: 10n ** 20n }), text, isKept), RUNS));
  t.same(showManifest('{"a":1e400,"b":0.10,"c":0.12345678901234567890}'), {
    a: '1e400',
    b: 0.1,
    c: '0.12345678901234567890',
  });
});
