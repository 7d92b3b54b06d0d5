export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

export const MAX_ASSET_PATH_BYTES = 1024;
export const MAX_JSON_BYTES = MiB;
export const MAX_JSON_DEPTH = 32;
export const DEFAULT_PAGE_SIZE = 100;
export const MAX_PAGE_SIZE = 1000;
export const MAX_GRANTS = 256;
export const MAX_GROUPS_PER_PRINCIPAL = 100;
/** A member's listings and searches take in the prefixes of all its groups. */
export const MAX_GROUP_PREFIXES = 32;
export const MAX_GROUP_PREFIX_BYTES = 4 * KiB;
export const MAX_IDEMPOTENCY_KEY_LENGTH = 255;
export const SAVED_RESULT_DAYS = 7;

export const MAX_VERSION_RANGE_LENGTH = 512;
export const MAX_MANIFEST_BYTES = MiB;
export const MAX_ARCHIVE_ENTRIES = 1_000_000;
export const MAX_ARCHIVE_DIRECTORY_BYTES = 256 * MiB;
export const MAX_ARCHIVE_DECLARED_BYTES = 16 * 1024 * GiB;
export const MAX_ARCHIVE_SYMLINK_BYTES = 64 * MiB;
export const MAX_SYMLINK_TARGET_BYTES = 4 * KiB;

/** So many fit in a URL that every common proxy accepts. */
export const MAX_RANGES = 256;
/** Enough for a million entries, or for a file of about 140 GiB. */
export const MAX_CHUNK_INDEX_BYTES = 16 * MiB;

/** A download is cut when its reader has taken nothing for this long. */
export const STALLED_READER_MS = 5 * 60_000;
/** An upload's deadline starts afresh with each of these. */
export const UPLOAD_DEADLINE_STEP_BYTES = 64 * MiB;

export const MAX_PARTS = 10_000;
export const DEFAULT_PART_BYTES = 32 * MiB;
export const MIN_PART_BYTES = MiB;
export const MAX_PART_BYTES = 4 * GiB;
export const UNSTARTED_UPLOAD_SECONDS = 15 * 60;
/** From its last part. A session that has ended can be asked about for as long again. */
export const UPLOAD_SESSION_SECONDS = 7 * 24 * 3600;
export const COMPLETE_WAIT_MS = 30 * 60_000;
export const MAX_POLL_SECONDS = 30;
/** A stream of events repeats its last at least this often, so that no proxy takes it for dead. */
export const REPEAT_EVENT_MS = 15_000;

export const JOB_LEASE_MS = 10_000;
export const MAX_JOB_ATTEMPTS = 8;
export const FINISHED_JOB_DAYS = 7;

export const MAX_WEIGHT = 1000;
export const MAX_SLOTS = 1_000_000;
export const MAX_QUEUED = 100_000;
export const MAX_ADMISSION_WAIT_SECONDS = 300;
/** How long a gateway goes on without control. */
export const OUTAGE_GRACE_MS = 120_000;

/** An object up to this size takes no slot. */
export const SLOTLESS_BYTES = MiB;
export const CONNECTIONS_PER_SLOT = 8;
/** How long a transfer or a session keeps its slot unused, before its first request and between two. */
export const SLOT_IDLE_SECONDS = 30;
export const DEFAULT_TOKEN_SECONDS = 3600;
export const MAX_TOKEN_SECONDS = 24 * 3600;
export const SIGNING_KEY_DAYS = 30;
export const FINISHED_TRANSFER_DAYS = 7;

/** What one address may send to one gateway without a good credential. */
export const STRANGER_REQUESTS = { burst: 500, perSecond: 50 };
export const FAILED_SIGN_INS = { burst: 30, perSecond: 1 };
/** A gateway's connections that have shown no good credential: `most` of them for `graceMs`, and `kept` for longer. */
export const STRANGER_CONNECTIONS = { kept: 1024, most: 8192, graceMs: 10_000 };
export const MAX_LABELS = 64;
export const MAX_LABEL_LENGTH = 128;
export const MAX_METADATA_KEYS = 64;
export const MAX_METADATA_BYTES = 64 * KiB;
export const MAX_METADATA_DEPTH = 8;
export const MAX_SCHEMA_BYTES = 64 * KiB;
export const MAX_SCHEMA_DEPTH = 8;
export const MAX_SUBSCHEMAS = 256;
export const MAX_BULK_ARTIFACTS = 1000;
export const MAX_RUNNING_JOBS_PER_PRINCIPAL = 100;
export const MAX_INDEXED_DEPENDENCIES = 1000;
export const MAX_COUNTED_MATCHES = 10_000;
export const MAX_SAVED_SEARCHES = 200;
export const MAX_COLLECTIONS = 1000;
export const MAX_COLLECTION_ITEMS = 10_000;

export const MIN_PASSWORD_LENGTH = 12;
export const MAX_PASSWORD_LENGTH = 256;
export const SIGN_IN_SECONDS = 12 * 3600;
export const DEFAULT_KEY_OVERLAP_SECONDS = 24 * 3600;
export const MAX_KEY_OVERLAP_SECONDS = 90 * 24 * 3600;
export const DEFAULT_EXCHANGE_SECONDS = 3600;
export const MAX_ISSUER_RULES = 100;
export const MAX_SSO_PROVIDERS = 20;
export const MAX_MAPPED_GROUPS = 1000;
/** The requests without a credential that one gateway runs at once. Others wait for `waitMs`, in turns by address. */
export const PUBLIC_REQUESTS = { running: 1024, runningPerAddress: 32, open: 4096, waitMs: 60_000 };

export const MAX_WEBHOOKS = 100;
export const WEBHOOK_TIMEOUT_MS = 15_000;
/** Retention never takes the versions that a stage serves now, or would after two rollbacks. */
export const SPARED_IN_EACH_STAGE = 3;
export const MAX_RETENTION_RULES = 100;
export const MAX_KEPT_FOLDERS = 10_000;
export const MAX_DECLARED_STAGES = 100;
export const MAX_STAGES_PER_VERSION = 1000;
export const MAX_KEPT_VERSIONS = 100;
export const MAX_KEPT_IN_POLL = 10;
export const MAX_ROLLOUT_STEPS = 10;
/** Of one principal, in one stage of one package. */
export const MAX_HOSTS = 10_000;
export const MAX_PROBLEM_LENGTH = 500;
/** A watcher reports this often, and a host is silent once it has missed three reports. */
export const HOST_REPORT_SECONDS = 30;
export const HOST_SILENT_SECONDS = 3 * HOST_REPORT_SECONDS;
export const FORGOTTEN_HOST_DAYS = 30;
export const MAX_PROMOTIONS = 100;

export const MAX_SITES = 200;
/** Of a site's networks, repositories and prefetch rules. */
export const MAX_SITE_LIST = 100;
export const MAX_OFFLINE_SECONDS = 30 * 24 * 3600;
export const MAX_PREFETCHED = 10_000;
export const MAX_REQUESTED_PREFETCHES = { perPrincipal: 100, perSite: 1000 };
export const REQUESTED_PREFETCH_DAYS = 7;
export const SITE_SILENT_SECONDS = 10;

/** The free space that an S3 store reports, since S3 does not tell. */
export const UNKNOWN_FREE_BYTES = Number.MAX_SAFE_INTEGER;
export const MAX_BACKUPS_KEPT = 1000;
export const MAX_IMPORT_ITEMS = 1000;
export const MAX_URL_LENGTH = 4096;
