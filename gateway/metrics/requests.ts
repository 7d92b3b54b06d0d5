import { type ErrorCode, ERRORS, type Reason } from '../../shared/errors.js';
import type { Exchange } from '../http/exchange.js';
import { counter, Durations, type Family, histogram, type Labels } from './families.js';

/** Sluice works as it should, and tells the client to come back or to make room. */
const REFUSALS: readonly ErrorCode[] = ['busy', 'rate_limited', 'capacity_exceeded'];

/** Counts answered requests. Both labels come from fixed lists, so no client can add a series. */
export class RequestMetrics {
  readonly #latencies = new Map<string, Durations>();
  readonly #reasons = new Map<Reason, number>();

  count({ operation, startedAt, answeredAt, reason }: Exchange): void {
    if (reason !== undefined) this.#reasons.set(reason, (this.#reasons.get(reason) ?? 0) + 1);
    if (answeredAt === undefined) return;
    let latency = this.#latencies.get(operation);
    if (!latency) this.#latencies.set(operation, (latency = new Durations()));
    latency.observe(answeredAt - startedAt);
  }

  families(): Family[] {
    const reasons = (refusals: boolean): [Labels, number][] =>
      [...this.#reasons]
        .filter(([reason]) => REFUSALS.includes(ERRORS[reason][0]) === refusals)
        .map(([reason, count]) => [{ code: ERRORS[reason][0], reason }, count]);
    return [
      histogram(
        'sluice_request_duration_seconds',
        "Time from a request's headers to its answer's.",
        [...this.#latencies].map(([operation, latency]) => [{ operation }, latency]),
      ),
      counter('sluice_refusals_total', 'Requests refused for lack of a slot, budget or space.', reasons(true)),
      counter('sluice_errors_total', 'Requests that ended in any other error.', reasons(false)),
    ];
  }
}
