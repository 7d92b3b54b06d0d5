import t from 'tap';
import { SenderClock } from '#gateway/http/body.js';
import { MiB } from '#shared/limits.js';

/** Seconds until a sender that sends `bytes` every `everySeconds` is refused, within a day. */
function refusedAfter(bytes, everySeconds) {
  const clock = new SenderClock({ uploadIdleTimeoutMs: 30_000, uploadDeadlineMs: 1_800_000 });
  for (let ms = clock.tickMs; ms < 86_400_000; ms += clock.tickMs) {
    if (clock.tick()) return ms / 1000;
    if (ms % (everySeconds * 1000) === 0) clock.received(bytes);
  }
  return undefined;
}

t.test('a sender that keeps going is never refused; a silent or dripping one is', async (t) => {
  t.equal(refusedAfter(MiB, 20), undefined);
  t.equal(refusedAfter(MiB, 60), 31);
  t.equal(refusedAfter(1, 20), 1801);
});
