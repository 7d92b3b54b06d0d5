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

/** A private authority: the path of its certificate, and `issue`, which signs one for 127.0.0.1 under a common name. */
export function makeAuthority() {
  const directory = scratchDirectory();
  function make(name, ...options) {
    const [cert, key] = [join(directory, `${name}.pem`), join(directory, `${name}.key`)];
    const kind = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'.split(' ');
    execFileSync('openssl', [...kind, '-subj', `/CN=${name}`, '-out', cert, '-keyout', key, ...options], {
      stdio: 'pipe',
    });
    return { cert, key };
  }
  const { cert, key } = make('authority');
  return { cert, issue: (name) => make(name, '-CA', cert, '-CAkey', key, '-addext', 'subjectAltName=IP:127.0.0.1') };
}
