import { z } from 'zod';
import { MAX_MAPPED_GROUPS, SIGN_IN_SECONDS } from '../limits.js';
import { ownerProblem } from '../public-issuers.js';
import { API, Count, EditVersion, Name, noContent, pageOf, paging, plain, SingleLineText } from './fields.js';
import type { Operation } from './operation.js';
import { ClaimPatterns, KeyUrl, signingIn } from './sign-in.js';

/** Where a provider sends the browser back to. */
export const SSO_RETURN_PATH = '/console/';

const Word = SingleLineText.trim().min(1).max(500);

export const ProviderSettings = z
  .strictObject({
    issuer: KeyUrl.describe("The provider's address, from which its settings are discovered"),
    clientId: Word,
    clientSecret: Word.nullish().describe(
      'It is never shown again. Absent keeps the one stored for this issuer and client, and null removes it.',
    ),
    scopes: z
      .array(Word.regex(/^\S+$/, 'must be one word'))
      .max(50)
      .default(['profile', 'email'])
      .describe('Asked for besides openid'),
    claims: ClaimPatterns.default({}).describe('What a person must have to sign in at all. "*" stands for any text.'),
    nameClaim: Word.default('preferred_username').describe("From which a new principal's name is made"),
    groupsClaim: Word.default('groups'),
    groups: z
      .record(Word, Name)
      .refine(
        (groups) => Object.keys(groups).length <= MAX_MAPPED_GROUPS,
        `must map at most ${MAX_MAPPED_GROUPS} values`,
      )
      .default({})
      .describe('For each value of that claim, the group of which it makes a member. Other values mean nothing.'),
    ttlSeconds: Count.pipe(z.int().min(1).max(SIGN_IN_SECONDS)).default(SIGN_IN_SECONDS),
  })
  .superRefine(({ issuer, claims }, context) => {
    const message = ownerProblem(issuer, claims);
    if (message !== undefined) context.addIssue({ code: 'custom', path: ['claims'], message });
  });
export type ProviderSettings = z.output<typeof ProviderSettings>;

export const Provider = z
  .object({
    name: z.string(),
    issuer: z.string(),
    clientId: z.string(),
    hasClientSecret: z.boolean(),
    redirectUri: z.string().describe('What to register at the provider'),
    scopes: z.array(z.string()),
    claims: z.record(z.string(), z.union([z.string(), z.array(z.string())])),
    nameClaim: z.string(),
    groupsClaim: z.string(),
    groups: z.record(z.string(), z.string()),
    ttlSeconds: z.int(),
    version: EditVersion,
  })
  .meta({ id: 'Provider' });
export type Provider = z.output<typeof Provider>;

const onProvider = {
  ...plain,
  path: `${API}/admin/sso-providers/{name}`,
  params: z.object({ name: Name }),
  repeat: 'runs-again',
  status: 200,
  response: Provider,
} as const;

export const ssoOperations = {
  getSignInOptions: {
    ...signingIn,
    method: 'GET',
    path: `${API}/auth/options`,
    summary: 'Name the providers of single sign-on',
    response: z.object({ providers: z.array(z.string()) }),
  },
  startSso: {
    ...signingIn,
    path: `${API}/auth/sso/start`,
    summary: "Begin a single sign-on: give the provider's page to open, and the secret that finishes it",
    body: z.strictObject({
      provider: Name.optional().describe('Needed if there are several'),
      port: z
        .int()
        .min(1024)
        .max(65_535)
        .optional()
        .describe("The port on the browser's own machine to which the answer is passed on. Otherwise it is shown."),
    }),
    response: z.object({ provider: z.string(), url: z.string(), state: z.string(), verifier: z.string() }),
  },
  finishSso: {
    ...signingIn,
    path: `${API}/auth/sso/finish`,
    summary: "Sign in with the provider's answer. Each answer works once.",
    body: z.strictObject({
      provider: Name,
      verifier: z.string().regex(/^[\w-]{43,128}$/, 'must be the one that the start of this sign-on gave'),
      answer: z.string().max(16_384).describe('The query of the address to which the provider sent the browser'),
    }),
  },
  listProviders: {
    ...onProvider,
    method: 'GET',
    path: `${API}/admin/sso-providers`,
    summary: 'List the providers of single sign-on',
    params: plain.params,
    query: paging,
    response: pageOf(Provider),
  },
  getProvider: { ...onProvider, method: 'GET', summary: 'Show a provider of single sign-on' },
  setProvider: {
    ...onProvider,
    method: 'PUT',
    summary: 'Let people sign in through an OpenID provider. 200 if it existed; a change ends its sign-ins.',
    conditional: true,
    body: ProviderSettings,
    status: 201,
  },
  deleteProvider: {
    ...onProvider,
    ...noContent,
    method: 'DELETE',
    summary: 'Remove a provider of single sign-on, and end its sign-ins',
    conditional: true,
  },
} as const satisfies Record<string, Operation>;
