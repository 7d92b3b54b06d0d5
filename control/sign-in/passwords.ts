import { randomBytes, scrypt, timingSafeEqual } from 'node:crypto';
import PQueue from 'p-queue';
import { SluiceError } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';

/** One of OWASP's equivalent settings for scrypt, the one that takes 32 MiB. */
const COST = { N: 2 ** 15, r: 8, p: 3 };
const HASH_BYTES = 32;
const MAX_WAITING = 32;

/** One at a time, so that guessing takes neither control's memory nor all of its threads. */
const hashing = new PQueue({ concurrency: 1 });

function derive(password: string, salt: Buffer, cost: typeof COST): Promise<Buffer> {
  if (hashing.size >= MAX_WAITING)
    throw new SluiceError('overloaded', 'Too many sign-ins are waiting. Try again shortly.');
  return hashing.add(
    () =>
      new Promise<Buffer>((resolve, reject) => {
        // Keyboards and systems compose the same letters differently.
        scrypt(password.normalize('NFKC'), salt, HASH_BYTES, { ...cost, maxmem: 256 * MiB }, (error, hash) =>
          error ? reject(error) : resolve(hash),
        );
      }),
  );
}

export async function hashPassword(password: string): Promise<string> {
  const salt = randomBytes(16);
  return [
    'scrypt',
    COST.N,
    COST.r,
    COST.p,
    salt.toString('base64'),
    (await derive(password, salt, COST)).toString('base64'),
  ].join('$');
}

/** With no stored hash it takes just as long, so that the time tells nobody which users exist. */
export async function isPassword(password: string, stored: string | null | undefined): Promise<boolean> {
  const [, N, r, p, salt = '', hash] = stored?.split('$') ?? [];
  const derived = await derive(
    password,
    Buffer.from(salt, 'base64'),
    hash === undefined ? COST : { N: Number(N), r: Number(r), p: Number(p) },
  );
  return hash !== undefined && timingSafeEqual(derived, Buffer.from(hash, 'base64'));
}
