import fc from 'fast-check';
import t from 'tap';
import { Content } from '#bench/load/content.js';
import { Growth, parseSamples } from '#bench/probes/metrics.js';
import { bottleneckOf } from '#bench/sizing/bottleneck.js';
import { planFor } from '#bench/sizing/model.js';
import { sitePlanFor } from '#bench/sizing/sites.js';
import { parseSize } from '#shared/sizes.js';
import { duration, percentage, rate, size } from '#cli/quantities.js';
import { LiveLimits } from '#shared/api/admin.js';
import { GiB, MiB } from '#shared/limits.js';
import { holds } from '#test/property.js';

const between = (min, max) => fc.integer({ min, max });
const magnitude = (least, most) => between(least * 100, most * 100).map((power) => Math.round(10 ** (power / 100)));
const needs = fc.record({
  dataBytes: magnitude(0, 15),
  agents: magnitude(0, 6),
  packageBytes: magnitude(0, 11),
  windowSeconds: magnitude(0, 5),
  linkBytesPerSecond: magnitude(4, 11),
  replicas: between(1, 4),
  revisionShare: between(0, 300).map((percent) => percent / 100),
  growthPerYear: between(0, 100).map((percent) => percent / 100),
  years: between(0, 10),
  backups: between(0, 3),
});
const capacity = fc.record({
  downloadBytesPerSecond: magnitude(4, 10),
  uploadBytesPerSecond: fc.option(magnitude(4, 10)),
  memory: fc.option(fc.record({ bytes: magnitude(7, 9), streams: between(1, 1000), bytesPerStream: between(0, MiB) })),
});

t.test('a worked example', async (t) => {
  const plan = planFor(
    {
      dataBytes: 1000 * GiB,
      agents: 1500,
      packageBytes: GiB,
      windowSeconds: 1000,
      linkBytesPerSecond: 5000 * MiB,
      replicas: 3,
      revisionShare: 0.5,
      growthPerYear: 1,
      years: 2,
      backups: 2,
    },
    {
      downloadBytesPerSecond: 1000 * MiB,
      uploadBytesPerSecond: 100 * MiB,
      memory: { bytes: 100 * MiB, streams: 67, bytesPerStream: MiB },
    },
  );
  t.has(plan, { gateways: 3, runsOutFirst: 'gateways', fitsWindow: true, gatewayMemoryBytes: 700 * MiB });
  t.equal(
    plan.command,
    'sluice limits set --download-bytes-per-second 2700MiB --upload-bytes-per-second 90MiB --max-downloads 2000 --max-downloads-per-principal 1500 --max-uploads 90 --max-uploads-per-principal 23 --max-queued 10000',
  );
  t.has(plan.disk, {
    growthBytes: 3000 * GiB,
    revisionBytes: 2000 * GiB,
    stagingBytes: 90 * GiB,
    backupBytes: 12_000 * GiB,
  });
  t.equal(Math.round(plan.disk.totalBytes / GiB), 32_300);
});

t.test('a site takes one copy over its link, and a prefetch takes that out of the window', async (t) => {
  const given = {
    sites: 3,
    siteAgents: 50,
    packageBytes: 900 * MiB,
    siteLinkBytesPerSecond: 10 * MiB,
    linkBytesPerSecond: 1000 * MiB,
  };
  const planIn = (windowSeconds, more) =>
    sitePlanFor({ ...given, windowSeconds, ...more }, { downloadBytesPerSecond: 2000 * MiB });
  t.has(planIn(200), { copySeconds: 100, localSeconds: 45, withoutSiteSeconds: 5000, mainBytesPerSecond: 27 * MiB });
  t.same(
    [200, 100, 50].map((seconds) => planIn(seconds).fitsWindow),
    ['always', 'after a prefetch', 'never'],
  );
  t.equal(planIn(200, { sites: 0 }), null);
});

t.test('the caps lie below the link and below what was measured', (t) =>
  holds(t, [needs, capacity], (given, measured) => {
    const { limits, gateways } = planFor(given, measured);
    return (
      limits.downloadBytesPerSecond < Math.min(given.linkBytesPerSecond, gateways * measured.downloadBytesPerSecond) &&
      limits.uploadBytesPerSecond < Math.min(given.linkBytesPerSecond, measured.uploadBytesPerSecond ?? Infinity)
    );
  }),
);

t.test('only the link makes a rollout miss its window, and the link that is asked for mends it', (t) =>
  holds(t, [needs, capacity], (given, measured) => {
    const plan = planFor(given, measured);
    if (plan.fitsWindow)
      return (given.agents * given.packageBytes) / plan.limits.downloadBytesPerSecond <= given.windowSeconds;
    return (
      plan.runsOutFirst === 'link' &&
      planFor({ ...given, linkBytesPerSecond: plan.linkNeededBytesPerSecond }, measured).fitsWindow
    );
  }),
);

t.test('greater needs never get fewer gateways or less disk', (t) =>
  holds(
    t,
    [needs, capacity, fc.constantFrom('dataBytes', 'agents', 'packageBytes', 'replicas', 'years', 'backups')],
    (given, measured, name) => {
      const [less, more] = [planFor(given, measured), planFor({ ...given, [name]: given[name] * 2 }, measured)];
      return more.gateways >= less.gateways && more.disk.totalBytes >= less.disk.totalBytes;
    },
  ),
);

t.test('the command sets exactly the limits of the plan, and the API takes them', (t) =>
  holds(t, [needs, capacity], (given, measured) => {
    const { command, limits } = planFor(given, measured);
    const typed = [...command.matchAll(/--(\S+) (\S+)/g)].map(([, flag, value]) => [
      flag.replace(/-(.)/g, (_, letter) => letter.toUpperCase()),
      parseSize(value),
    ]);
    const parsed = LiveLimits.partial().parse(Object.fromEntries(typed));
    return Object.entries(limits).every(([name, value]) => parsed[name] === value);
  }),
);

t.test('the load generator is named before any server', async (t) => {
  const calm = {
    parallel: 10,
    bytesPerSecond: 100,
    capBytesPerSecond: null,
    linkBytesPerSecond: null,
    queued: false,
    generatorCores: 0.2,
    gatewayCores: 0.2,
    controlCores: 0.1,
    machine: null,
  };
  for (const [utilisation, expected] of [
    [{}, 'disk-or-network'],
    [{ parallel: 1 }, 'round-trips'],
    [{ gatewayCores: null }, 'unseen'],
    [{ gatewayCores: 0.95 }, 'gateway-cpu'],
    [{ controlCores: 0.95 }, 'control-cpu'],
    [{ gatewayCores: 0.95, generatorCores: 0.95 }, 'generator'],
    [{ gatewayCores: 0.95, machine: { cores: 2, busy: 1.9, ours: 1.8 } }, 'shared-cpu'],
    [{ machine: { cores: 2, busy: 1.9, ours: 0.5 } }, 'other-programs'],
    [{ queued: true }, 'slots'],
    [{ capBytesPerSecond: 105, queued: true }, 'cap'],
    [{ capBytesPerSecond: 500, linkBytesPerSecond: 110 }, 'link'],
  ])
    t.equal(bottleneckOf({ ...calm, ...utilisation }), expected);
});

t.test('quantities are read as people type them', async (t) => {
  for (const [parser, expected, ...texts] of [
    [size, 4e12, '4TB', '4 tb', ' 4000GB '],
    [size, 1.5 * GiB, '1.5GiB', '1536 MiB'],
    [rate, 1.25e9, '10Gbit', '10 Gbit/s', '10gbps', '10Gb/s', '10GbE', '1250MB/s', '1.25 GB/s'],
    [duration, 5400, '90m', '1.5h', '1h30m', '1 hour 30 min', '5400s'],
    [percentage, 0.3, '30%', '30 %'],
    [percentage, 0, '0', '0%'],
  ])
    for (const text of texts) t.equal(parser('--x')(text), expected, text);
});

t.test('a quantity with two readings is refused with the cause', async (t) => {
  for (const [parser, message, ...texts] of [
    [size, /write 4TB .* or 4TiB/, '4T', '4t'],
    [size, /comma/, '1,500MB'],
    [size, /with its unit/, '500', '', '-1GB', '4Gbit'],
    [size, /from 1 byte to 1 PiB/, '0GB', '5PB'],
    [rate, /write 10Gbit .* or 10GB\/s/, '10G', '10Gb', '10GB', '10gb/s', '10GBps'],
    [rate, /with its unit/, '1000', ''],
    [duration, /with its unit/, '15', '', '1h30', '3 months'],
    [duration, /from 1 second/, '0s', '8d'],
    [percentage, /with its sign/, '0.3', '30', '%', ''],
  ])
    for (const text of texts) t.throws(() => parser('--x')(text), message, text);
});

t.test('content recognises any piece of itself, and no piece with a changed byte or past its end', (t) =>
  holds(
    t,
    [between(0, 5 * GiB - 1), between(1, 2 * MiB), fc.nat(), between(0, 5 * MiB)],
    (offset, length, position, start) => {
      const content = new Content(5 * GiB, start);
      const piece = Buffer.concat([...content.slice(offset, length).chunks()]);
      const isKnown = content.holds(offset, piece) && !content.slice(offset, piece.length - 1).holds(0, piece);
      piece[position % piece.length] ^= 1;
      return isKnown && !content.holds(offset, piece);
    },
    60,
  ),
);

t.test('growth counts only the gateways that both scrapes saw', async (t) => {
  const scrapeOf = (gateways) =>
    new Map(
      Object.entries(gateways).map(([id, [quick, all]]) => [
        id,
        parseSamples(
          `# HELP d x\nd_bucket{gateway="${id}",le="0.01"} ${quick}\nd_bucket{gateway="${id}",le="0.5"} ${all}\nd_count{gateway="${id}"} ${all}\n`,
        ),
      ]),
    );
  const growth = new Growth(scrapeOf({ a: [100, 100], b: [5, 5] }), scrapeOf({ a: [109, 110], c: [900, 900] }));
  t.same(
    [growth.gateways, growth.of('d_count'), growth.quantile('d', 0.5), growth.quantile('d', 0.99)],
    [1, 10, 0.01, 0.5],
  );
});
