import fc from 'fast-check';
import t from 'tap';
import { TrafficMeter } from '#gateway/shaping/traffic-meter.js';
import { holds } from '#test/property.js';

const party = { principalId: 7, class: 'ci' };

t.test('a steady rate reads the same however the readings are spaced', (t) =>
  holds(
    t,
    [fc.integer({ min: 1, max: 1e9 }), fc.array(fc.integer({ min: 100, max: 3000 }), { minLength: 10 })],
    (rate, pauses) => {
      const meter = new TrafficMeter(0);
      let now = 0;
      const readings = pauses.map((ms) => {
        meter.count(party, { bytes: (rate * ms) / 1000, bufferBytes: 0, busyMs: ms, streams: 1 });
        return meter.read((now += ms));
      });
      const [last] = readings.at(-1);
      return Math.abs(last.rate - rate) <= 10 && Math.abs(last.busyPart - 1) < 1e-9 && last.streams === 1;
    },
  ),
);

t.test('a party that has left fades, and is then forgotten', async (t) => {
  const meter = new TrafficMeter(0);
  meter.count(party, { bytes: 1000, bufferBytes: 500, busyMs: 2000, streams: 2 });
  t.same(meter.read(1000), [{ ...party, rate: 1000, bufferRate: 500, busyPart: 1, streams: 2 }]);
  t.has(meter.read(1750), [{ rate: 250, bufferRate: 0, busyPart: 0.25 }]);
  t.same(meter.read(2000), []);
});

t.test('a party that fetches one file after another is busy, even if none is running at a reading', async (t) => {
  const meter = new TrafficMeter(0);
  for (let file = 0; file < 10; file++) meter.count(party, { bytes: 1000, bufferBytes: 0, busyMs: 90, streams: 0 });
  t.has(meter.read(1000), [{ rate: 10_000, busyPart: 0.9 }]);
});
