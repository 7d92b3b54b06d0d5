import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { scratchDirectory } from './scratch.js';

/** The paths of a self-signed certificate for 127.0.0.1, and of its key. */
export function makeCertificate() {
  const directory = scratchDirectory();
  const [cert, key] = [join(directory, 'cert.pem'), join(directory, 'key.pem')];
  const options = 'req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=sluice -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', [...options.split(' '), '-out', cert, '-keyout', key], { stdio: 'pipe' });
  return { cert, key };
}
