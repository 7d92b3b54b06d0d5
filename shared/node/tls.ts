import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createSecureContext, rootCertificates, type SecureContextOptions, type Server } from 'node:tls';
import { messageOf } from '../errors.js';

const REREAD_MS = 1000;

/** The check is asked for by name, so that NODE_TLS_REJECT_UNAUTHORIZED cannot switch it off. */
interface Trust {
  rejectUnauthorized: true;
  ca?: string[];
}

/** Options for a TLS client that trusts the usual authorities and `ca`. */
export function trusting(ca: string | undefined): Trust {
  return { rejectUnauthorized: true, ...(ca && { ca: [...rootCertificates, ca] }) };
}

/** For the links between the roles: the usual authorities count only where there is no private one. */
export function trustingOnly(ca: string | undefined): Trust {
  return { rejectUnauthorized: true, ...(ca && { ca: [ca] }) };
}

interface KeyPair {
  cert: string;
  key: string;
}

/** A certificate and its key, in files that may be renewed while the process runs. */
export class Identity {
  /** Why the files cannot be used now, as between the writing of one and of the other. The earlier pair stays in use. */
  problem: string | undefined;
  #pair: KeyPair;
  #readAt = performance.now();

  constructor(private readonly files: KeyPair) {
    this.#pair = this.#read();
  }

  /** It is the same object for as long as the files stay the same. */
  get pair(): KeyPair {
    if (performance.now() - this.#readAt < REREAD_MS) return this.#pair;
    this.#readAt = performance.now();
    try {
      this.#pair = this.#read(this.#pair);
      this.problem = undefined;
    } catch (error) {
      this.problem = messageOf(error);
    }
    return this.#pair;
  }

  /** In milliseconds since 1970. */
  get expiresAt(): number {
    return Date.parse(new X509Certificate(this.pair.cert).validTo);
  }

  /** Has the server show the current certificate to each new connection. */
  showOn<Listener extends Server>(server: Listener, options: SecureContextOptions = {}): Listener {
    let shown: KeyPair | undefined;
    return server.prependListener('connection', () => {
      const { pair } = this;
      if (pair !== shown) server.setSecureContext({ ...options, ...(shown = pair) });
    });
  }

  #read(known?: KeyPair): KeyPair {
    const pair = { cert: readFileSync(this.files.cert, 'utf8'), key: readFileSync(this.files.key, 'utf8') };
    if (pair.cert === known?.cert && pair.key === known.key) return known;
    // OpenSSL takes an empty file, and a key of another type, without a word.
    createSecureContext(pair);
    if (!new X509Certificate(pair.cert).checkPrivateKey(createPrivateKey(pair.key)))
      throw new Error('the key belongs to another certificate');
    return pair;
  }
}
