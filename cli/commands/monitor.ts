import type { Command } from 'commander';
import { SluiceHttpError } from '../../sdk/errors.js';
import { isTemporary } from '../../sdk/retry-rules.js';
import type { Limits } from '../../shared/api/admin.js';
import { describeProtection } from '../../shared/api/backups.js';
import type { GatewayStatus } from '../../shared/api/monitor.js';
import { codeOf } from '../../shared/errors.js';
import { EXIT, failureOf } from '../exit.js';
import { examples } from '../help.js';
import { readInstallation, takeSnapshot } from '../monitor/snapshot.js';
import { capLines, gatewayLines, topLines } from '../monitor/tables.js';
import { action, type Context } from '../run.js';
import type { Outcome, Result } from '../terminal/print.js';
import { hasScreen, showLive } from '../terminal/screen.js';
import { formatTime, pausedLines } from '../terminal/text.js';

async function top(context: Context, { once }: { once?: boolean }): Promise<Result> {
  const { signal } = context;
  const client = await context.connect(undefined, { impatient: true });
  if (once || context.printsJson || !hasScreen()) {
    const snapshot = await takeSnapshot(client, signal);
    return { value: snapshot, lines: topLines(snapshot) };
  }
  await showLive(async (height) => {
    try {
      return topLines(await takeSnapshot(client, signal), height);
    } catch (error) {
      if (isTemporary(error)) return [error.message];
      throw error;
    }
  }, signal);
  return undefined;
}

function capAdvice(limits: Limits): string[] {
  if (limits.fairSharing || (limits.totalBytesPerSecond ?? limits.gatewayBytesPerSecond) !== null) return [];
  const open = (['download', 'upload'] as const).filter((direction) => limits[`${direction}BytesPerSecond`] === null);
  if (open.length === 0) return [];
  return [
    '',
    `With no cap on ${open.map((direction) => `${direction}s`).join(' and ')}, and fair sharing off, only slots are shared fairly. To share bytes too:`,
    '  sluice limits set --fair-sharing on',
  ];
}

function storeAdvice(gateways: readonly GatewayStatus[]): string[] {
  return gateways.some(({ state, store }) => state !== 'silent' && store === 'read-only')
    ? ['The store is read-only: downloads go on, and uploads are refused until it takes writes again.']
    : [];
}

async function status(context: Context): Promise<Outcome> {
  const client = await context.connect(undefined, { impatient: true });
  const { baseUrl } = client;
  try {
    await client.checkReady(context.signal);
  } catch (error) {
    if (!(error instanceof SluiceHttpError && error.code === 'unavailable')) throw error;
    const lines = [`${baseUrl} is not ready. ${error.message}`];
    return { value: { baseUrl, ready: false, error: failureOf(error) }, lines, exitCode: EXIT.temporary };
  }
  const installation = await readInstallation(client, context.signal).catch((error: unknown) => {
    if (codeOf(error) !== 'forbidden') throw error;
  });
  const ready = `${baseUrl} is ready.`;
  if (!installation)
    return { value: { baseUrl, ready: true }, lines: [ready, "An admin's key would also show its gateways and caps."] };
  const options = { signal: context.signal };
  const [paused, protection] = await Promise.all([
    client.api.getPaused({}, options),
    client.api.getProtection({}, options),
  ]);
  const lines = [
    ready,
    ...describeProtection(protection, formatTime),
    ...pausedLines(paused),
    ...storeAdvice(installation.gateways),
    '',
    ...gatewayLines(installation),
    '',
    ...capLines(installation),
    ...capAdvice(installation.limits),
  ];
  return { value: { baseUrl, ready: true, ...installation, paused, protection }, lines };
}

export function addMonitorCommands(program: Command): void {
  program
    .command('status')
    .description("show the server's health, backups, gateways and caps")
    .addHelpText('after', examples('sluice status'))
    .action(action(status));
  program
    .command('top')
    .summary('watch the traffic')
    .description('Show rates against the caps, and what runs and waits. On a terminal it redraws until Ctrl+C.')
    .option('--once', 'print one snapshot, as without a terminal')
    .addHelpText('after', examples('sluice top', 'sluice top --json'))
    .action(action(top));
}
