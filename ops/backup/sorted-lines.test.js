import fc from 'fast-check';
import t from 'tap';
import { SortedLines } from '#ops/backup/sorted-lines.js';
import { holds } from '#test/property.js';

const key = fc.stringMatching(/^[a-c]{2}$/);
const line = fc.tuple(key, fc.constantFrom('', ' x', ` ${'y'.repeat(9000)}`)).map((parts) => parts.join(''));

t.test('lines come back in order and are counted by key, however many runs they take', async (t) => {
  const runBytes = fc.constantFrom(1, 20, 20_000, 1e9);
  await holds(t, [fc.array(line, { maxLength: 60 }), fc.array(key), runBytes], (lines, keys, most) => {
    const list = new SortedLines(most);
    for (const each of lines) list.add(each);
    const [count, sorted] = [list.counter(), [...list]];
    list.add('aa');
    const isCounted = keys
      .sort()
      .every((asked) => count(asked) === lines.filter((each) => each.startsWith(asked)).length);
    list.close();
    return isCounted && String(sorted) === String(lines.toSorted());
  });
});
