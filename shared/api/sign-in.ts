import { z } from 'zod';
import {
  DEFAULT_EXCHANGE_SECONDS,
  MAX_ISSUER_RULES,
  MAX_PASSWORD_LENGTH,
  MIN_PASSWORD_LENGTH,
  SIGN_IN_SECONDS,
} from '../limits.js';
import { ownerProblem } from '../public-issuers.js';
import { API, Count, EditVersion, SingleLineText, Name, noContent, pageOf, paging, plain, Time } from './fields.js';
import type { Operation } from './operation.js';

const Password = z.string().max(MAX_PASSWORD_LENGTH);

export const SignIn = z
  .object({
    token: z.string().describe('Used like an API key until it expires'),
    principal: z.string(),
    expiresAt: Time,
  })
  .meta({ id: 'SignIn' });
export type SignIn = z.output<typeof SignIn>;

/** Whoever can change the keys on their way can sign in as any rule's principal. */
export function isSafeKeyUrl(text: string): boolean {
  const url = URL.parse(text);
  return (
    url?.protocol === 'https:' ||
    (url?.protocol === 'http:' && ['127.0.0.1', '[::1]', 'localhost'].includes(url.hostname))
  );
}

export const KeyUrl = SingleLineText.max(500).refine(isSafeKeyUrl, 'must be an https URL');

/** Every token of an issuer has these, so they tell none of its users from another. */
const COMMON_CLAIMS = ['iss', 'aud'];
/** GitHub begins every sub with `repo:`, and GitLab with `project_path:`. */
const MATCHES_EVERYONE = /^(repo:?|project_path:?)?\*/;
const Pattern = SingleLineText.min(1).max(500);

export const ClaimPatterns = z.record(SingleLineText.max(100), z.union([Pattern, z.array(Pattern).min(1).max(50)]));
export type ClaimPatterns = z.output<typeof ClaimPatterns>;

export const Rule = z.strictObject({
  claims: ClaimPatterns.refine(
    (claims) =>
      Object.entries(claims).some(
        ([name, patterns]) =>
          !COMMON_CLAIMS.includes(name) && [patterns].flat().every((pattern) => !MATCHES_EVERYONE.test(pattern)),
      ),
    'must hold a claim such as sub or repository that names an owner before any "*", or every user of the issuer could sign in',
  ).describe('Each claim must equal its value, or one of its values. "*" stands for any text.'),
  principal: Name,
  ttlSeconds: Count.pipe(z.int().min(1).max(SIGN_IN_SECONDS)).default(DEFAULT_EXCHANGE_SECONDS),
});
export type Rule = z.output<typeof Rule>;

export const IssuerSettings = z
  .strictObject({
    issuer: KeyUrl.describe("The tokens' iss, exactly"),
    audience: SingleLineText.min(1)
      .max(500)
      .describe("The tokens' aud, which keeps out tokens that were meant for another service"),
    jwksUrl: KeyUrl.optional().describe('By default it is discovered from the issuer'),
    rules: z.array(Rule).max(MAX_ISSUER_RULES).describe('The first that matches decides'),
  })
  .superRefine(({ issuer, rules }, context) => {
    for (const [index, { claims }] of rules.entries()) {
      const message = ownerProblem(issuer, claims);
      if (message !== undefined) context.addIssue({ code: 'custom', path: ['rules', index, 'claims'], message });
    }
  });
export type IssuerSettings = z.output<typeof IssuerSettings>;

export const Issuer = z
  .object({
    name: z.string(),
    issuer: z.string(),
    audience: z.string(),
    jwksUrl: z.string().optional(),
    rules: z.array(
      z.object({
        claims: z.record(z.string(), z.union([z.string(), z.array(z.string())])),
        principal: z.string(),
        ttlSeconds: z.int(),
        problem: z.string().optional().describe('Why this rule admits nobody'),
      }),
    ),
    version: EditVersion,
  })
  .meta({ id: 'Issuer' });
export type Issuer = z.output<typeof Issuer>;

export const signingIn = {
  ...plain,
  method: 'POST',
  repeat: 'runs-again',
  signsIn: true,
  status: 200,
  response: SignIn,
} as const;
const onIssuer = {
  ...plain,
  path: `${API}/admin/issuers/{name}`,
  params: z.object({ name: Name }),
  repeat: 'runs-again',
  status: 200,
  response: Issuer,
} as const;

export const signInOperations = {
  logIn: {
    ...signingIn,
    path: `${API}/auth/login`,
    summary: 'Sign in with a password. Each call gives a credential of its own.',
    body: z.strictObject({ name: z.string().max(100), password: Password }),
  },
  exchangeToken: {
    ...signingIn,
    path: `${API}/auth/exchange`,
    summary: "Sign in with a trusted issuer's OIDC token. Each call gives a credential of its own.",
    body: z.strictObject({ token: z.string().max(16_384) }),
  },
  logOut: {
    ...plain,
    ...noContent,
    method: 'POST',
    path: `${API}/auth/logout`,
    summary: "End the caller's sign-in",
    repeat: 'runs-again',
  },
  setPassword: {
    ...plain,
    ...noContent,
    method: 'PUT',
    path: `${API}/principals/{name}/password`,
    summary:
      "Set a user's password, or remove it with null. Its other sign-ins end. Only an admin needs no currentPassword.",
    repeat: 'runs-again',
    conditional: true,
    params: z.object({ name: z.string() }),
    body: z.strictObject({
      password: Password.min(MIN_PASSWORD_LENGTH).nullable(),
      currentPassword: Password.optional(),
    }),
  },
  listIssuers: {
    ...onIssuer,
    method: 'GET',
    path: `${API}/admin/issuers`,
    summary: 'List the trusted OIDC issuers',
    params: plain.params,
    query: paging,
    response: pageOf(Issuer),
  },
  getIssuer: { ...onIssuer, method: 'GET', summary: 'Show a trusted issuer' },
  setIssuer: {
    ...onIssuer,
    method: 'PUT',
    summary: "Trust an issuer's tokens, by rules on their claims. 200 if it existed; a change ends its sign-ins.",
    conditional: true,
    body: IssuerSettings,
    status: 201,
  },
  deleteIssuer: {
    ...onIssuer,
    ...noContent,
    method: 'DELETE',
    summary: 'Stop trusting an issuer, and end its sign-ins',
    conditional: true,
  },
} as const satisfies Record<string, Operation>;
