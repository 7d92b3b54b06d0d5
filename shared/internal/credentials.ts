import { z } from 'zod';
import { answersOf, batchOf, type InternalCall } from './call.js';

/** Is each of these credentials good for anything at all? */
export const checkCredentials = {
  path: '/internal/check-credentials',
  request: batchOf(z.string()),
  response: answersOf(z.literal(true)),
} as const satisfies InternalCall;
