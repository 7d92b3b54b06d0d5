// The parts of PKWARE's APPNOTE.TXT that reading and writing a package have in common.

/** Each kind of record: its signature, and the length of its fixed part. */
export const LOCAL_HEADER = { signature: 0x04034b50, length: 30 };
export const DIRECTORY_RECORD = { signature: 0x02014b50, length: 46 };
export const ZIP64_END = { signature: 0x06064b50, length: 56 };
export const ZIP64_LOCATOR = { signature: 0x07064b50, length: 20 };
export const END = { signature: 0x06054b50, length: 22 };

export const METHOD = { stored: 0, deflate: 8, deflate64: 9 };
export const FLAG = { encrypted: 0x1, dataDescriptor: 0x8, strongEncryption: 0x40, utf8: 0x800 };
export const EXTRA = { zip64: 0x0001, ntfs: 0x000a, timestamp: 0x5455, oldUnix: 0x5855, unicodePath: 0x7075 };

/** A field that holds its highest value has its real one in a ZIP64 record. */
export const MAX_16 = 0xffff;
export const MAX_32 = 0xffffffff;

/** The upper half of an entry's external attributes is a Unix mode. */
export const MODE = { typeMask: 0o170000, file: 0o100000, folder: 0o040000, symlink: 0o120000 };
