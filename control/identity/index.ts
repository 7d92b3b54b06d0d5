// Who is calling, and what they may do: principals, keys, sign-ins and tokens. A handler's call begins here.

export {
  actorOf,
  authenticate,
  authenticateAll,
  authenticatePasses,
  Authenticator,
  type Caller,
  callerOfActor,
  type Moment,
  hashSecret,
  newKeySecret,
  passOf,
  requireMoving,
} from './callers.js';
export {
  type Call,
  type Changer,
  type Commit,
  eventsHandler,
  type Handler,
  handler,
  preparedWriteHandler,
  readHandler,
  requireSameRights,
  searchHandler,
  type SignInCall,
  type Transport,
  wrappedWriteHandler,
  writeHandler,
} from './calls.js';
export { grantsAfter, type GrantsInRepository, memberReview, restampSharedGrants } from './grants.js';
export { getGroup, groupHandlers, groupNamesOf, requireGroups, updateGroup } from './groups.js';
export { checkHandler, keyHandlers, principalHandlers, signingKeyHandlers } from './handlers.js';
export { deleteSomeKeys, insertKey } from './keys.js';
export { downloadedArtifacts, usedKeys } from './last-use.js';
export { permitted } from './permitted.js';
export {
  deletePrincipal,
  getPrincipal,
  insertPrincipal,
  keepAnAdmin,
  type PrincipalRow,
  PRINCIPALS_AT_ONCE,
  principalsFrom,
  updatePrincipal,
} from './principals.js';
export {
  askForCredential,
  beyondToken,
  type HeldGrant,
  type Holder,
  holds,
  knowsAllNames,
  listableRoots,
  requireAdmin,
  requireListAnywhere,
  requireRight,
} from './rights.js';
export { issuerHandlers } from './sign-in/issuers.js';
export { OidcVerifier } from './sign-in/oidc.js';
export { passwordHandlers } from './sign-in/passwords.js';
export { claimRemoval, providerHandlers } from './sign-in/providers.js';
export { RelyingParty } from './sign-in/relying-party.js';
export { forgetExpiredSignIns, signInRemoval } from './sign-in/sign-ins.js';
export { ssoHandlers } from './sign-in/sso.js';
export { changeTrust, keepSigningKeyFresh, publicKeys, rotateSigningKey, signToken } from './signing-keys.js';
export {
  barredTransfers,
  CANCELLED_BY_ADMIN,
  findTransfers,
  forgetOldTransfers,
  type Move,
  moveTransfer,
  moveTransfers,
  startTokenLives,
  transferEnded,
  type TransferRow,
} from './transfers.js';
