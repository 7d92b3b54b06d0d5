import { validateHeaderValue } from 'node:http';
import fc from 'fast-check';
import t from 'tap';
import { contentDisposition } from '#gateway/downloads/headers.js';
import { parseByteRange } from '#gateway/downloads/range.js';
import { holds } from '#test/property.js';

t.test('ranges follow RFC 9110', async (t) => {
  const cases = [
    ['bytes=-3', 10, { start: 7, end: 10 }],
    ['bytes=5-999', 10, { start: 5, end: 10 }],
    ['BYTES=0-0', 10, { start: 0, end: 1 }],
    [`bytes=1-${'9'.repeat(400)}`, 10, { start: 1, end: 10 }],
    ['bytes=4294967295-4294967296', 2 ** 32 + 1, { start: 2 ** 32 - 1, end: 2 ** 32 + 1 }],
    ['bytes=10-', 10, 'unsatisfiable'],
    ['bytes=-0', 10, 'unsatisfiable'],
    ['bytes=0-', 0, 'unsatisfiable'],
    ['bytes=-1', 0, 'whole'],
    ...[undefined, 'bytes=-', 'bytes=5-3', 'bytes=0-1,3-4', 'lines=1-2', 'bytes=a-b'].map((text) => [
      text,
      10,
      'whole',
    ]),
  ];
  for (const [header, size, expected] of cases) t.same(parseByteRange(header, size), expected, header?.slice(0, 30));
});

t.test('a range that is served is never empty and never leaves the file', async (t) => {
  const header = fc.string({ unit: fc.constantFrom(...'0129-, '), maxLength: 6 }).map((text) => `bytes=${text}`);
  await holds(t, [header, fc.nat(120)], (text, size) => {
    const range = parseByteRange(text, size);
    return typeof range === 'string' || (range.start >= 0 && range.start < range.end && range.end <= size);
  });
});

t.test('any name makes a valid header from which it can be read back', async (t) => {
  await holds(t, [fc.string({ unit: 'grapheme', minLength: 1 })], (name) => {
    const header = contentDisposition(name);
    validateHeaderValue('content-disposition', header);
    const [, plain, exact] = /^attachment; filename="([^"\\]*)"(?:; filename\*=UTF-8''([\w%.~!-]+))?$/.exec(header);
    return (exact === undefined ? plain : decodeURIComponent(exact)) === name;
  });
});
