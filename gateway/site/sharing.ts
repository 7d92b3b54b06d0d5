import { z } from 'zod';
import { answerReports, newFairSharing } from '../../shared/fair-sharing/reports.js';
import type { Policy } from '../../shared/fair-sharing/policy.js';
import { type Grant, inBothDirections, renewBudget, RENEWAL_MS } from '../../shared/internal/budget.js';
import type { InternalCall } from '../../shared/internal/call.js';
import { TrafficReport } from '../../shared/internal/fair-sharing.js';
import { byClass } from '../../shared/traffic.js';
import type { ControlClient } from '../cluster/client.js';
import type { Standing } from './standing.js';

const UNCAPPED: Grant = {
  terms: { leases: {}, downloadPart: 0.5, gatewayCap: null },
  budgets: inBothDirections(() => ({ parties: [], newcomers: byClass(() => 1) })),
  renewInMs: RENEWAL_MS.idle,
};

/** Takes control's part in sharing a site's own network. The main site's weights count there, and its caps do not. */
export class LocalSharing implements Pick<ControlClient, 'call'> {
  readonly #state = newFairSharing();

  constructor(private readonly standing: Standing) {}

  call<C extends InternalCall>(call: C, request: z.input<C['request']>): Promise<z.output<C['response']>> {
    const [answer] =
      call.path === renewBudget.path
        ? [UNCAPPED]
        : answerReports(this.#state, this.#policy, [TrafficReport.parse(request)], performance.now());
    return Promise.resolve(z.parse<C['response']>(call.response, answer));
  }

  get #policy(): Policy {
    const { fairSharing = true, classWeights = byClass(() => 1), weights = [] } = this.standing.config ?? {};
    return {
      caps: { download: Infinity, upload: Infinity, total: Infinity, gateway: Infinity },
      fairSharing,
      classWeights,
      principals: new Map(weights.map(([id, weight]) => [id, { weight, download: Infinity, upload: Infinity }])),
      limited: { download: [], upload: [], version: '' },
    };
  }
}
