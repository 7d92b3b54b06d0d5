export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

export const MAX_ASSET_PATH_BYTES = 1024;
export const MAX_JSON_BYTES = MiB;
export const MAX_JSON_DEPTH = 32;
export const DEFAULT_PAGE_SIZE = 100;
export const MAX_PAGE_SIZE = 1000;
export const MAX_GRANTS = 256;

export const MAX_VERSION_RANGE_LENGTH = 512;
export const MAX_MANIFEST_BYTES = MiB;
export const MAX_ARCHIVE_ENTRIES = 1_000_000;
export const MAX_ARCHIVE_DIRECTORY_BYTES = 256 * MiB;
export const MAX_ARCHIVE_DECLARED_BYTES = 16 * 1024 * GiB;
