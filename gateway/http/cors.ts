import type { Exchange } from './exchange.js';

const PREFLIGHT_SECONDS = 600;

/**
 * Lets pages from the listed origins use the API, and says whether this was a preflight and has been answered. No cookie
 * is ever a credential, so a page must bring a key of its own.
 */
export function allowOrigin(exchange: Exchange, allowed: readonly string[]): boolean {
  const { req, res } = exchange;
  const { origin } = req.headers;
  res.setHeader('Vary', 'Origin');
  if (origin === undefined || !allowed.includes(origin)) return false;
  res.setHeader('Access-Control-Allow-Origin', origin).setHeader('Access-Control-Expose-Headers', '*');
  if (req.method !== 'OPTIONS') return false;
  exchange.writeHead(204, {
    'Access-Control-Allow-Methods': 'GET, HEAD, PUT, POST, PATCH, DELETE',
    // The wildcard does not cover Authorization.
    'Access-Control-Allow-Headers': 'Authorization, *',
    'Access-Control-Max-Age': PREFLIGHT_SECONDS,
  });
  res.end();
  return true;
}
