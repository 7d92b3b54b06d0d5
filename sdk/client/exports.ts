export type { Action, ApiKey, Explanation, Grant, Principal, TrafficClass } from '../../shared/api/access.js';
export type {
  Artifact,
  ArtifactDetails,
  AssetArtifact,
  Folder,
  Package,
  PackageArtifact,
  Provenance,
  Status,
} from '../../shared/api/catalog.js';
export type { Backup, Protection } from '../../shared/api/backups.js';
export type { PackageEntry } from '../../shared/api/bytes.js';
export type { Concern, Diagnosis } from '../../shared/api/diagnosis.js';
export type { Import, ImportedItem } from '../../shared/api/imports.js';
export type { Page } from '../../shared/api/fields.js';
export type { AuditRecord, Event } from '../../shared/api/history.js';
export type { Job } from '../../shared/api/jobs.js';
export type { Activity, GatewayStatus } from '../../shared/api/monitor.js';
export type { MetadataSchema, Properties } from '../../shared/api/properties.js';
export type { Reference, StatusChange } from '../../shared/api/releases.js';
export type { DeclaredStage, Stage, StageChange } from '../../shared/api/stages.js';
export type { Host, RolloutStatus, Target } from '../../shared/api/rollouts.js';
export type { Prefetch, Site } from '../../shared/api/sites.js';
export type { Group, Member } from '../../shared/api/groups.js';
export type { Provider } from '../../shared/api/sso.js';
export type { Repository } from '../../shared/api/repositories.js';
export type { Retention } from '../../shared/api/retention.js';
export type { Transfer } from '../../shared/api/transfers.js';
export type { Deletion } from '../../shared/api/tree.js';
export type { Collection, ListedArtifact, SearchCounts, SearchQuery } from '../../shared/api/search.js';
export type { Issuer, SignIn } from '../../shared/api/sign-in.js';
export type { Finding, Usage, Verification } from '../../shared/api/upkeep.js';
export type { Part, Upload, UploadDescriptor, UploadTarget } from '../../shared/api/uploads.js';
export type { Webhook } from '../../shared/api/webhooks.js';
export type { Api, CallOptions, Listings } from '../http/api.js';
export type { CompleteOptions, DownloadOptions, VerifiedDownloadOptions } from './client.js';
export type { ByteRange } from '../downloads/checks.js';
export type { ArtifactRef, EntryOption } from '../downloads/download.js';
export { SluiceClientError, SluiceHttpError, SluiceIntegrityError, SluiceNetworkError } from '../errors.js';
export type { FeedStep, FollowOptions } from './feed.js';
export type { JobOptions } from './jobs.js';
export type { ClientOptions, Progress, Retry, TokenSource, TransferOptions, Wait } from '../options.js';
export { isTemporary } from '../retry-rules.js';
export type { AdmissionOptions } from '../transfers/admission.js';
export type { TokenScope } from '../transfers/token.js';
export type { PutOptions } from '../uploads/put.js';
export type { Published, ResumeOptions } from '../uploads/session.js';
export type { PrefetchOptions } from './prefetches.js';
export type { RolloutOptions, StageRef } from './rollouts.js';
