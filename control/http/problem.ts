import type { Problem } from '../../shared/api/fields.js';
import { ERRORS, type Failure } from '../../shared/errors.js';

export function showProblem(failure: Failure | null | undefined): Problem | undefined {
  if (!failure) return undefined;
  const [code, status] = ERRORS[failure.reason];
  return { code, status, ...failure };
}
