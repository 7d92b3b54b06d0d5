import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import {
  allowInsecureRequests,
  authorizationCodeGrant,
  AuthorizationResponseError,
  buildAuthorizationUrl,
  calculatePKCECodeChallenge,
  ClientError,
  ClientSecretBasic,
  ClientSecretPost,
  clockTolerance,
  Configuration,
  type CustomFetch,
  customFetch,
  discovery,
  enableNonRepudiationChecks,
  fetchUserInfo,
  None,
  randomPKCECodeVerifier,
  ResponseBodyError,
  WWWAuthenticateChallengeError,
} from 'openid-client';
import { type Dispatcher, fetch } from 'undici';
import { isSafeKeyUrl } from '../../../shared/api/sign-in.js';
import type { ProviderSettings } from '../../../shared/api/sso.js';
import { messageOf, SluiceError } from '../../../shared/errors.js';
import { MAX_SSO_PROVIDERS } from '../../../shared/limits.js';
import { quote } from '../../../shared/quote.js';
import { type Claims, CLOCK_TOLERANCE_SECONDS, DISCOVERY_MS, FETCH_TIMEOUT_MS, issuerUnavailable } from './oidc.js';

/** What a client needs to go through one sign-on. Control keeps none of it, so any replica can finish it. */
export interface Attempt {
  url: string;
  state: string;
  verifier: string;
}

/** The state and the nonce come from the PKCE verifier, which only the client that began the attempt has. */
function derive(purpose: 'state' | 'nonce', verifier: string): string {
  return createHash('sha256').update(`${purpose} ${verifier}`).digest('base64url');
}

export function refusedSignOn(cause: string): SluiceError {
  return new SluiceError('credential_invalid', `The sign-on is not accepted: ${cause}.`);
}

function explainFailure(cause: unknown, issuer: string): SluiceError {
  if (cause instanceof SluiceError) return cause;
  if (cause instanceof WWWAuthenticateChallengeError)
    return refusedSignOn("the provider refuses Sluice's client id or secret");
  if (cause instanceof AuthorizationResponseError || (cause instanceof ResponseBodyError && cause.status < 500))
    return refusedSignOn(
      `the provider says ${quote([cause.error, cause.error_description].filter(Boolean).join(': '))}`,
    );
  const isOfAnswer =
    cause instanceof ClientError && /^OAUTH_(INVALID_RESPONSE|JWT_|KEY_SELECTION)/.test(cause.code ?? '');
  if (isOfAnswer) return refusedSignOn(messageOf(cause.cause ?? cause));
  return issuerUnavailable(issuer, cause);
}

/** Sluice's side of OpenID Connect's authorization code flow. It fetches only what an admin's settings lead to. */
export class RelyingParty {
  readonly #configurations = new LRUCache<string, Configuration, ProviderSettings>({
    max: MAX_SSO_PROVIDERS,
    ttl: DISCOVERY_MS,
    fetchMethod: (_key, _stale, { context }) => this.#discover(context),
  });

  constructor(private readonly agent: Dispatcher) {}

  /** The state ends in the port, for the page that passes the answer on. */
  async start(settings: ProviderSettings, redirectUri: string, port: number | undefined): Promise<Attempt> {
    const verifier = randomPKCECodeVerifier();
    const state = derive('state', verifier) + (port === undefined ? '' : `.${port}`);
    const parameters = {
      redirect_uri: redirectUri,
      scope: [...new Set(['openid', ...settings.scopes])].join(' '),
      code_challenge: await calculatePKCECodeChallenge(verifier),
      code_challenge_method: 'S256',
      state,
      nonce: derive('nonce', verifier),
    };
    const url = await this.#using(settings, (configuration) =>
      Promise.resolve(buildAuthorizationUrl(configuration, parameters)),
    );
    return { url: url.href, state, verifier };
  }

  /** Gives the person's verified claims. Many providers put all but `sub` only in their UserInfo. */
  finish(settings: ProviderSettings, answer: URL, verifier: string): Promise<Claims & { iss: string; sub: string }> {
    return this.#using(settings, async (configuration) => {
      const state = answer.searchParams.get('state') ?? '';
      if (state.split('.')[0] !== derive('state', verifier))
        throw refusedSignOn('this answer belongs to another attempt');
      const checks = { pkceCodeVerifier: verifier, expectedState: state, expectedNonce: derive('nonce', verifier) };
      const tokens = await authorizationCodeGrant(configuration, answer, checks);
      const claims = tokens.claims();
      if (!claims) throw refusedSignOn('the provider sent no ID token');
      const wanted = [settings.nameClaim, ...Object.keys(settings.claims)];
      if (Object.keys(settings.groups).length > 0) wanted.push(settings.groupsClaim);
      if (wanted.every((name) => name in claims) || !configuration.serverMetadata().userinfo_endpoint) return claims;
      return { ...(await fetchUserInfo(configuration, tokens.access_token, claims.sub)), ...claims };
    });
  }

  async #using<Result>(
    settings: ProviderSettings,
    work: (configuration: Configuration) => Promise<Result>,
  ): Promise<Result> {
    const { issuer, clientId, clientSecret } = settings;
    try {
      const key = JSON.stringify([issuer, clientId, clientSecret]);
      return await work(await this.#configurations.forceFetch(key, { context: settings }));
    } catch (cause) {
      throw explainFailure(cause, issuer);
    }
  }

  readonly #fetch: CustomFetch = async (url, { body, ...options }) => {
    if (!isSafeKeyUrl(url)) throw new Error(`${url} is not an https URL`);
    const response = await fetch(url, {
      ...options,
      body: body instanceof URLSearchParams ? String(body) : null,
      dispatcher: this.agent,
    });
    return new Response(await response.arrayBuffer(), { status: response.status, headers: [...response.headers] });
  };

  async #discover({ issuer, clientId, clientSecret }: ProviderSettings): Promise<Configuration> {
    const timeout = FETCH_TIMEOUT_MS / 1000;
    // Plain HTTP is for a provider on this machine, and each request is held to that.
    // eslint-disable-next-line @typescript-eslint/no-deprecated
    const execute: ((configuration: Configuration) => void)[] = [allowInsecureRequests];
    const found = await discovery(new URL(issuer), clientId, undefined, None(), {
      [customFetch]: this.#fetch,
      timeout,
      execute,
    });
    const server = found.serverMetadata();
    if (!isSafeKeyUrl(server.authorization_endpoint ?? ''))
      throw new Error('The page for signing in is not an https URL');
    const takesPost = server.token_endpoint_auth_methods_supported?.includes('client_secret_basic') === false;
    const authentication = clientSecret ? (takesPost ? ClientSecretPost : ClientSecretBasic)(clientSecret) : None();
    const configuration = new Configuration(
      server,
      clientId,
      { [clockTolerance]: CLOCK_TOLERANCE_SECONDS },
      authentication,
    );
    Object.assign(configuration, { [customFetch]: this.#fetch, timeout });
    for (const extend of [...execute, enableNonRepudiationChecks]) extend(configuration);
    return configuration;
  }
}
