import { writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { generateX25519Identity } from 'age-encryption';
import { codeOf } from '../../shared/errors.js';
import { syncDirectory } from '../../shared/node/files.js';
import { SettingsError } from '../../shared/node/variables.js';

export async function writeVaultKey(path: string): Promise<void> {
  const text = `# The key of a Sluice vault. Without it, nothing can be restored from that vault.\n${await generateX25519Identity()}\n`;
  await writeFile(path, text, { flag: 'wx', mode: 0o600, flush: true }).catch((error: unknown) => {
    throw codeOf(error) === 'EEXIST'
      ? new SettingsError(`${path} exists, and a vault may need it. Name a new file.`)
      : error;
  });
  await syncDirectory(dirname(path));
}
