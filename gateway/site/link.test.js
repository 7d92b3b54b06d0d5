import { setImmediate as nextTurn } from 'node:timers/promises';
import t from 'tap';
import { Link, PREFETCH } from '#gateway/site/link.js';
import { KiB, MiB } from '#shared/limits.js';

const CHUNK = Buffer.alloc(16 * KiB);
const user = (key, weight = 1, name = 'ci', classWeight = 1) => ({ key, weight, class: name, classWeight });

/** Runs the users' connections until so many bytes have crossed, and gives each user's part. */
async function partsOf(link, source, users, total) {
  const moved = users.map(() => 0);
  const sum = () => moved.reduce((a, b) => a + b);
  async function read(each, index) {
    for await (const { length } of link.carry(source(), () => each, true)) {
      if (sum() >= total) return;
      moved[index] += length;
    }
  }
  await Promise.all(
    users.flatMap(([each, connections], index) => Array.from({ length: connections }, () => read(each, index))),
  );
  return moved.map((bytes) => bytes / sum());
}

async function* plenty() {
  for (;;) yield await nextTurn(CHUNK);
}

function near(t, parts, expected) {
  t.ok(
    parts.every((part, index) => Math.abs(part - expected[index]) < 0.08),
    `${parts.map((part) => part.toFixed(2))} is about ${expected}`,
  );
}

t.test('a cap holds, and is shared by classes and weights, whatever the connections', async (t) => {
  // This clock stands still while the process gets no processor, so the senders are always faster than the cap.
  let now = 0;
  const clock = setInterval(() => now++, 1);
  t.teardown(() => clearInterval(clock));
  t.intercept(performance, 'now', { value: () => now });
  const link = new Link();
  const startedAt = performance.now();
  link.setCap(8 * MiB);
  const users = [
    [user('a'), 8],
    [user('b', 3), 1],
    [user('c', 1, 'deploy', 1), 1],
    [PREFETCH, 4],
  ];
  near(t, await partsOf(link, plenty, users, 16 * MiB), [0.125, 0.375, 0.5, 0]);
  t.ok(performance.now() - startedAt > 1900);
  near(t, await partsOf(link, plenty, [[PREFETCH, 1]], MiB), [1]);
});

t.test('with no cap, a full link is shared between users and not between connections', async (t) => {
  // Like TCP, it gives each connection that has room the same.
  const waiting = [];
  const network = setInterval(() => waiting.splice(0, 4).forEach((give) => give(CHUNK)), 3);
  t.teardown(() => clearInterval(network));
  async function* scarce() {
    for (;;) yield await new Promise((resolve) => waiting.push(resolve));
  }
  near(
    t,
    await partsOf(
      new Link(),
      scarce,
      [
        [user('a'), 8],
        [user('b'), 1],
        [PREFETCH, 4],
      ],
      12 * MiB,
    ),
    [0.5, 0.5, 0],
  );
});
