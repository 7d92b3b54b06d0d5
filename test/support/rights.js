const each = (needs, ids) => ids.split(/\s+/).map((id) => [id, needs]);

/**
 * What each operation asks of its caller:
 * - a list of actions in its repository, of which any one suffices;
 * - `member`: any right in its repository;
 * - `owner`: the object is the caller's own, or the caller is an admin;
 * - `admin`;
 * - `anyone`: any key, since the answer holds only what that key may see;
 * - `lister`: `list` in any repository, with an answer like that for `anyone`;
 * - `nothing`: no credential.
 */
export const RIGHTS = Object.fromEntries([
  ...each('nothing', 'logIn exchangeToken getSignInOptions startSso finishSso'),
  ...each('lister', 'listEvents search'),
  ...each('anyone', `getCaller logOut listRepositories listSavedSearches saveSearch listCollections createCollection`),
  ...each('member', 'getRepository getSchema listUploads'),
  ...each(
    'owner',
    `getPrincipal explainRight listKeys createKey rotateKey deleteKey setPassword deleteSavedSearch
    getUpload cancelUpload listParts uploadPart completeUpload completeUploadAsync getJob cancelJob
    getTransfer watchTransfer pauseTransfer resumeTransfer renewTransfer cancelTransfer
    updateCollection deleteCollection addToCollection removeFromCollection`,
  ),
  ...each(
    'admin',
    `createRepository listPrincipals createPrincipal updatePrincipal deletePrincipal
    listIssuers getIssuer setIssuer deleteIssuer listAudit getLimits updateLimits listClasses updateClass listJobs retryJob
    listActivity cancelActivity listGateways listSigningKeys rotateSigningKey deleteSigningKey
    listKeptObjects removeKeptObjects listProviders getProvider setProvider deleteProvider
    listGroups createGroup getGroup updateGroup deleteGroup listMembers addMember removeMember
    getUsage collect startVerification getVerification listWebhooks createWebhook getWebhook updateWebhook deleteWebhook
    rotateWebhookSecret retryWebhook skipWebhookEvent replayWebhook importKey listBackups requestBackup
    testWebhook getProtection getPaused resumeAfterRestore getDiagnosis
    listSites createSite getSite updateSite deleteSite rotateSiteKey revokeSiteKey
    createImport listImports getImport listImportItems cancelImport`,
  ),
  ...each(
    ['read'],
    `downloadRaw downloadAsset downloadPackage downloadArtifact downloadChunkIndex downloadRanges listEntries downloadEntry
    createTransfer reportHost`,
  ),
  ...each(['upload'], 'uploadRaw uploadAsset uploadPackage createUpload'),
  ...each(['overwrite'], 'restoreRevision'),
  ...each(
    ['delete'],
    `deleteAsset deleteFolder deleteAssetsAsync deleteArtifact undeleteArtifact undeleteArtifactAsync undeleteFolderAsync
    moveAssets moveAssetsAsync applyRetention`,
  ),
  ...each(['annotate'], 'updateProperties changeLabels'),
  ...each(
    ['promote'],
    'setStatus promoteArtifact stageVersion unstageVersion rollBackStage haltRollout forgetHost requestPrefetch getPrefetch',
  ),
  ...each(['reference'], 'addReference removeReference'),
  ...each(
    ['manage'],
    'updateRepository deleteRepository setSchema deleteSchema listGrants setGrants listGroupGrants setGroupGrants getRepositoryUsage',
  ),
  ...each(
    ['list'],
    'listAssets listInventory listRevisions listPackages listVersions listDependants previewRetention getCollection listCollectionArtifacts',
  ),
  ...each(['list', 'read', 'promote'], 'getAsset resolvePackage getArtifact getStage getTarget'),
  ...each(['list', 'read', 'promote', 'annotate'], 'getProperties listPropertyHistory'),
  ...each(['list', 'promote'], 'listStages listStageHistory listRepositoryStages getRollout listHosts'),
  ...each(['list', 'reference'], 'listReferences listRepositoryReferences'),
  ...each(['list', 'delete'], 'listDeleted listDeletions'),
]);

/** The operations that need no credential where `anonymous` holds their right. */
export const PUBLIC = `downloadRaw downloadAsset downloadPackage downloadArtifact listRepositories getRepository search
  listAssets listInventory getAsset listRevisions listPackages listVersions resolvePackage getArtifact getProperties
  getStage listStages listRepositoryStages getTarget downloadChunkIndex downloadRanges listEntries downloadEntry`.split(
  /\s+/,
);
