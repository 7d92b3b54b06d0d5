import fc from 'fast-check';
import t from 'tap';
import { areasOf, asSeenBy, audienceOf } from '#control/journal/visibility.js';
import { holds } from '#test/property.js';

const pathOf = (segments, maxLength) =>
  fc.array(fc.constantFrom(...segments), { minLength: 1, maxLength }).map((parts) => parts.join('/'));

function holders(path) {
  const grant = fc.record({
    repositoryId: fc.constantFrom(1, 2, null),
    actions: fc.constantFrom(['list'], ['read'], ['read', 'list']),
    pathPrefix: fc.oneof(
      fc.constant(null),
      path,
      path.map((prefix) => `${prefix}/`),
    ),
  });
  return fc.record({ admin: fc.constantFrom(false, false, false, true), grants: fc.array(grant, { maxLength: 8 }) });
}

function events(path) {
  const about = fc.oneof(
    fc.constant({ kind: null, object: null, movedFrom: null }),
    fc.record({ kind: fc.constant('asset'), object: path, movedFrom: fc.option(path) }),
    path.map((key) => ({ kind: 'package', object: key.toLowerCase(), movedFrom: null })),
  );
  const event = fc.tuple(fc.constantFrom(1, 2), about).map(([repositoryId, rest]) => ({
    repositoryId,
    type: rest.kind ? 'artifact.moved' : 'repository.updated',
    ...rest,
    data: '{}',
  }));
  return fc.array(event, { maxLength: 3 });
}

const sees = (holder, rows) => rows.some((row) => asSeenBy(holder, row));

t.test('whoever may see an event is in its audience', (t) => {
  const path = pathOf(['a', 'a', 'a', 'A', 'ab'], 9);
  const isKept = (holder, rows) => !sees(holder, rows) || audienceOf(rows)(areasOf(holder));
  return holds(t, [holders(path), events(path)], isKept, 2000);
});

t.test('with short paths in lower case, nobody else is', (t) => {
  const path = pathOf(['a', 'b', 'ab'], 3);
  const isExact = (holder, rows) => sees(holder, rows) === audienceOf(rows)(areasOf(holder));
  return holds(t, [holders(path), events(path)], isExact, 2000);
});
