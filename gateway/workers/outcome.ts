import { type Failure, SluiceError } from '../../shared/errors.js';

/** A task's result. An error that crosses threads loses its class and fields, so it travels as data. */
export type Outcome<Value> = { value: Value } | { failure: Failure; cause: unknown };

export async function outcomeOf<Value>(work: Promise<Value>): Promise<Outcome<Value>> {
  try {
    return { value: await work };
  } catch (thrown) {
    const error = SluiceError.from(thrown);
    return { failure: error.toFailure(), cause: error.cause };
  }
}

export function valueOf<Value>(outcome: Outcome<Value>): Value {
  if ('value' in outcome) return outcome.value;
  const { reason, message, details } = outcome.failure;
  throw new SluiceError(reason, message, { details, cause: outcome.cause });
}
