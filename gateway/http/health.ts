import { SluiceError } from '../../shared/errors.js';
import type { Gateway } from '../gateway.js';
import type { Exchange } from './exchange.js';

export function answerLiveness(_gateway: Gateway, exchange: Exchange): void {
  exchange.json(200, { status: 'live' });
}

/** Ready means that control, the database and the store all answered just now. */
export async function answerReadiness(gateway: Gateway, exchange: Exchange): Promise<void> {
  if (gateway.draining) throw new SluiceError('shutting_down', 'This gateway is finishing its transfers. Use another.');
  await gateway.storeWatch.confirm();
  await gateway.lease.confirm();
  exchange.json(200, { status: 'ready' });
}
