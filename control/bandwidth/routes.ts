import { renewBudget } from '../../shared/internal/budget.js';
import { internal } from '../http/internal.js';

export const budgetRoute = internal(renewBudget, (request, _database, { services: { bookkeeper } }) =>
  bookkeeper.renew(request),
);
