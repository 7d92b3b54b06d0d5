// What is stored under which name: repositories, files, packages, stages, properties and search.

export { explanationHandler } from './access/explanation.js';
export { grantHandlers } from './access/grants.js';
export {
  artifactChange,
  type ArtifactRow,
  type AssetRow,
  blobOf,
  couldBe,
  findArtifact,
  findArtifacts,
  type Fingerprint,
  requireConditions,
  selectArtifacts,
  showArtifact,
  showAsset,
  type VersionRow,
} from './artifacts.js';
export { type AssetName, awaitsDeletion, findAsset, findCurrentAssets, isBeingDeleted } from './assets.js';
export { catalogHandlers, inventoryHandler } from './browsing/handlers.js';
export {
  addProgress,
  cancelCatalogJobs,
  type CatalogJob,
  endCatalogJob,
  findCatalogJob,
  principalsWithWork,
  resumeCatalogJob,
  runningJobsOf,
  saveTask,
  type StepOutcome,
} from './bulk/jobs.js';
export { collectionHandlers } from './collections.js';
export { artifactTag, assetTag, collectionTag } from './etags.js';
export { afterPrefix } from './key-ranges.js';
export { modifiedOfSelector, sinceSetBack, touchPackages } from './last-modified.js';
export {
  accessOf,
  locateAsset,
  locateById,
  locateVersion,
  openArtifact,
  quarantined,
  type RepositoryAccess,
} from './locate.js';
export { addPackageCheck, movePackageCheck, repeatPackageChecks } from './package-checks.js';
export { findVersion, isChoosable, resolveVersion } from './packages.js';
export { findPastVersion, lastRevision, LOWEST_REVISION, rememberNames, requireSameAsBefore } from './past-names.js';
export { labelsHandler, labelSome } from './properties/labels.js';
export { editProperties, propertyHandlers, readProperties } from './properties/properties.js';
export { forgetCompiledSchemas, requireValidMetadata } from './properties/schema.js';
export { dependantsHandler, dependencyIndexing, insertDependencies, storable } from './releases/dependencies.js';
export { forgetOldHosts, hostHandlers } from './releases/hosts.js';
export { columnsOfCopy, linkOrigins } from './releases/provenance.js';
export { referenceHandlers } from './releases/references.js';
export { RolloutStepper } from './releases/rollout-steps.js';
export { settleStages, stagesHolding, topTwo } from './releases/stage-states.js';
export { stageHandlers } from './releases/stages.js';
export { quarantineSpread, setStatus, statusHandler } from './releases/status.js';
export { targetHandler } from './releases/targets.js';
export {
  type Author,
  deleteRepository,
  findRepositories,
  insertRepository,
  openRepository,
  type RepositoryRow,
  visibleRepository,
  withRules,
} from './repositories.js';
export { repositoryHandlers } from './repository-handlers.js';
export { clearSearchBacklog, continueReindexing, indexBacklog, refreshEntries } from './search/entries.js';
export { searchHandlers } from './search/search.js';
export { eventBytes, leadingIds, leadingWithin, STEP_ARTIFACTS, STEP_BYTES, stepLimit } from './steps.js';
export { forgetDeletedFolders } from './tree/deleted.js';
export { deleteSome, requireUnreferenced, softDelete } from './tree/deletion.js';
export { undeleteSomeOfFolder } from './tree/folder-undeletion.js';
export { treeHandlers } from './tree/handlers.js';
export { continueLeftMove, moveSome, selectLeftMoves } from './tree/move.js';
export { undeleteSome } from './tree/undeletion.js';
