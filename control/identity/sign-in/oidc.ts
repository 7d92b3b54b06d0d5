import { createRemoteJWKSet, customFetch, errors, type JWTPayload, jwtVerify, type JWTVerifyGetKey } from 'jose';
import { LRUCache } from 'lru-cache';
import type { Dispatcher } from 'undici';
import { z } from 'zod';
import { type ClaimPatterns, isSafeKeyUrl, type IssuerSettings } from '../../../shared/api/sign-in.js';
import { certificateFaultOf, SluiceError } from '../../../shared/errors.js';
import { matchesPattern } from '../../../shared/wildcards.js';

/** Only public-key signatures: with a shared secret, whoever can check a token can make one. */
const ALGORITHMS = ['RS256', 'RS384', 'RS512', 'PS256', 'PS384', 'PS512', 'ES256', 'ES384', 'ES512', 'EdDSA'];
export const FETCH_TIMEOUT_MS = 5000;
export const CLOCK_TOLERANCE_SECONDS = 30;
export const DISCOVERY_MS = 3600_000;

const Discovery = z.object({ issuer: z.string(), jwks_uri: z.string().refine(isSafeKeyUrl) });

export function refusedToken(cause: string): SluiceError {
  return new SluiceError('credential_invalid', `This OIDC token is not accepted: ${cause}.`);
}

export function issuerUnavailable(issuer: string, cause: unknown): SluiceError {
  const fault = certificateFaultOf(cause);
  const message = fault
    ? `The certificate of ${issuer} is not trusted (${fault}). For a private authority, an admin sets SLUICE_CA_FILE on control.`
    : `The issuer ${issuer} could not be used. Try again shortly. An admin finds the cause in the log.`;
  return new SluiceError('issuer_unavailable', message, { cause });
}

/** Checks tokens against their issuers' published keys. It fetches only what an admin's settings lead to, and follows no redirect. */
export class OidcVerifier {
  readonly #keySets = new LRUCache<string, JWTVerifyGetKey, IssuerSettings>({
    max: 100,
    ttl: DISCOVERY_MS,
    fetchMethod: (_key, _stale, { context }) => this.#discover(context),
  });

  constructor(private readonly agent: Dispatcher) {}

  async verify(token: string, settings: IssuerSettings): Promise<JWTPayload> {
    const { issuer, audience, jwksUrl } = settings;
    try {
      const keys = await this.#keySets.forceFetch(`${issuer} ${jwksUrl ?? ''}`, { context: settings });
      const options = {
        issuer,
        audience,
        algorithms: ALGORITHMS,
        requiredClaims: ['exp'],
        clockTolerance: CLOCK_TOLERANCE_SECONDS,
      };
      return (await jwtVerify(token, keys, options)).payload;
    } catch (cause) {
      if (cause instanceof errors.JWTExpired)
        throw new SluiceError('token_expired', 'This OIDC token has expired. Get a new one.');
      const isIssuersFault = cause instanceof errors.JWKSTimeout || cause instanceof errors.JWKSInvalid;
      if (cause instanceof errors.JOSEError && !isIssuersFault) throw refusedToken(cause.message);
      throw issuerUnavailable(issuer, cause);
    }
  }

  async #getJson(text: string): Promise<unknown> {
    const { origin, pathname, search } = new URL(text);
    const signal = AbortSignal.timeout(FETCH_TIMEOUT_MS);
    const { statusCode, body } = await this.agent.request({ method: 'GET', origin, path: pathname + search, signal });
    if (statusCode === 200) return body.json();
    await body.dump();
    throw new Error(`${text} answered ${statusCode}`);
  }

  async #discover({ issuer, jwksUrl }: IssuerSettings): Promise<JWTVerifyGetKey> {
    const found =
      jwksUrl === undefined
        ? Discovery.parse(await this.#getJson(`${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`))
        : { issuer, jwks_uri: jwksUrl };
    if (found.issuer !== issuer) throw new Error(`The discovery document is that of ${found.issuer}`);
    return createRemoteJWKSet(new URL(found.jwks_uri), {
      [customFetch]: async (url) => Response.json(await this.#getJson(url)),
    });
  }
}

export type Claims = Readonly<Record<string, unknown>>;

export function valuesOf(claim: unknown): string[] {
  return [claim]
    .flat()
    .flatMap((value) => (['string', 'number', 'boolean'].includes(typeof value) ? String(value) : []));
}

/** They concern the token, or a person's address. What is kept is shown to all who may see the artifact. */
const NOT_KEPT = /^(aud|exp|iat|nbf|jti|nonce)$|email/;
const EMAIL_ADDRESS = /^[^@/:]+@[^@/:]+$/;
const MAX_KEPT_CLAIM_LENGTH = 1000;

/** The claims that say who published: those with one value, in text that PostgreSQL can hold. */
export function claimsToKeep(claims: Claims): Record<string, string> {
  const storable = (text: string): string => text.slice(0, MAX_KEPT_CLAIM_LENGTH).replaceAll('\0', '').toWellFormed();
  return Object.fromEntries(
    Object.entries(claims)
      .filter(([name, value]) => !NOT_KEPT.test(name) && !Array.isArray(value))
      .filter(([, value]) => typeof value !== 'string' || !EMAIL_ADDRESS.test(value))
      .flatMap(([name, value]) => valuesOf(value).map((text) => [storable(name), storable(text)])),
  );
}

/** A claim that is a list, such as `groups`, matches by any of its items. */
export function matchesRule({ claims: wanted }: { claims: ClaimPatterns }, claims: Claims): boolean {
  return Object.entries(wanted).every(([name, patterns]) => {
    const values = valuesOf(claims[name]);
    return [patterns].flat().some((pattern) => values.some((value) => matchesPattern(pattern, value)));
  });
}
