import { createHash, randomBytes } from 'node:crypto';

/** The prefix lets secret scanners, and people, recognise a key. */
export function newKeySecret(): string {
  return `sluice_${randomBytes(32).toString('base64url')}`;
}

/** A secret is 256 random bits, so a plain hash protects it as well as a slow one would. */
export function hashSecret(secret: string): Buffer {
  return createHash('sha256').update(secret).digest();
}
