// The file format of age (age-encryption.org/v1). Its library makes and opens the headers. The chunks are sealed here,
// since the library reads only whole streams, and in JavaScript.
import { createCipheriv, createDecipheriv, createHash, hkdfSync } from 'node:crypto';
import { armor, Decrypter, Encrypter, identityToRecipient } from 'age-encryption';
import { damaged } from '../../shared/errors.js';
import { KiB } from '../../shared/limits.js';
import { SettingsError } from '../../shared/node/variables.js';

export const CHUNK_BYTES = 64 * KiB;
export const TAG_BYTES = 16;
/** With one recipient of the X25519 type. */
const HEADER_BYTES = 168;
/** The header, and the nonce after it. */
export const PREAMBLE_BYTES = HEADER_BYTES + 16;
const CIPHER = 'chacha20-poly1305';

export function encryptedSize(size: number): number {
  return PREAMBLE_BYTES + size + TAG_BYTES * Math.max(1, Math.ceil(size / CHUNK_BYTES));
}

export function decryptedSize(size: number): number {
  const chunks = Math.ceil((size - PREAMBLE_BYTES) / (CHUNK_BYTES + TAG_BYTES));
  return Math.max(0, size - PREAMBLE_BYTES - TAG_BYTES * Math.max(1, chunks));
}

export function isArmored(bytes: Buffer): boolean {
  return /-----(BEGIN|END) AGE ENCRYPTED FILE-----/.test(bytes.toString());
}

function undecryptable(cause: unknown): never {
  throw damaged('they cannot be decrypted', cause);
}

/** Seals and opens the chunks of one file. */
export class FileCipher {
  readonly #key: Buffer;

  constructor(
    fileKey: Uint8Array,
    readonly preamble: Uint8Array,
  ) {
    this.#key = Buffer.from(hkdfSync('sha256', fileKey, preamble.subarray(HEADER_BYTES), 'payload', 32));
  }

  seal(chunk: Uint8Array, index: number, isLast: boolean): Buffer[] {
    const cipher = createCipheriv(CIPHER, this.#key, nonceOf(index, isLast), { authTagLength: TAG_BYTES });
    return [cipher.update(chunk), cipher.final(), cipher.getAuthTag()];
  }

  open(sealed: Buffer, index: number, isLast: boolean): Buffer {
    const decipher = createDecipheriv(CIPHER, this.#key, nonceOf(index, isLast), { authTagLength: TAG_BYTES });
    try {
      const chunk = decipher.setAuthTag(sealed.subarray(-TAG_BYTES)).update(sealed.subarray(0, -TAG_BYTES));
      decipher.final();
      return chunk;
    } catch (error) {
      return undecryptable(error);
    }
  }
}

function nonceOf(index: number, isLast: boolean): Buffer {
  const nonce = Buffer.alloc(12);
  nonce.writeUIntBE(index, 5, 6);
  nonce[11] = Number(isLast);
  return nonce;
}

/** What cannot be decrypted counts as damaged. */
export class VaultKey {
  readonly #decrypter = new Decrypter();
  /** Tells keys apart. The public key stays out of the vault, since with it anyone could write a backup. */
  readonly id: string;

  private constructor(
    identity: string,
    private readonly recipient: string,
  ) {
    this.#decrypter.addIdentity(identity);
    this.id = createHash('sha256').update(recipient).digest('hex');
  }

  /** The library's own message would quote the key. */
  static async parse(identity: string): Promise<VaultKey> {
    const recipient = await identityToRecipient(identity).catch(() => {
      throw new SettingsError('The key in SLUICE_VAULT_KEY_FILE has a wrong character.');
    });
    return new VaultKey(identity, recipient);
  }

  encrypt(bytes: Uint8Array | string): Promise<Uint8Array> {
    return this.#encrypter().encrypt(bytes);
  }

  async decrypt(bytes: Uint8Array): Promise<Buffer> {
    return Buffer.from(await this.#decrypter.decrypt(bytes).catch(undecryptable));
  }

  async encryptToText(text: string): Promise<string> {
    return armor.encode(await this.encrypt(text));
  }

  async decryptText(armored: Buffer): Promise<Buffer> {
    return this.decrypt(armor.decode(armored.toString()));
  }

  async newFile(): Promise<FileCipher> {
    const encrypter = this.#encrypter();
    let fileKey: Uint8Array = new Uint8Array();
    encrypter.addRecipient({
      wrapFileKey(key) {
        fileKey = key.slice();
        return [];
      },
    });
    const empty = await encrypter.encrypt('');
    if (fileKey.length === 0 || empty.length !== encryptedSize(0)) throw new Error("age's header has another form");
    return new FileCipher(fileKey, empty.subarray(0, PREAMBLE_BYTES));
  }

  async openFile(preamble: Buffer): Promise<FileCipher> {
    const fileKey = await this.#decrypter.decryptHeader(preamble.subarray(0, HEADER_BYTES)).catch(undecryptable);
    return new FileCipher(fileKey, preamble);
  }

  #encrypter(): Encrypter {
    const encrypter = new Encrypter();
    encrypter.addRecipient(this.recipient);
    return encrypter;
  }
}
