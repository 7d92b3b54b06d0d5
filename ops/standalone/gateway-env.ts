import { readFile } from 'node:fs/promises';
import { parseEnv } from 'node:util';
import { unlessMissing } from '../../shared/errors.js';
import { type Environment, SettingsError } from '../../shared/node/variables.js';
import { writeSecretFile } from '../../shared/node/files.js';

/**
 * What means the same to `env $(cat FILE)`, to a shell's `.` and to `node --env-file`. The first knows no quoting,
 * so values keep to these characters.
 */
const PLAIN = /^[\w%+,./:=@-]+$/;

export interface JoinSettings {
  controlUrl: string;
  clusterSecret: string;
  store: string;
}

function plainPath(path: string): string {
  if (PLAIN.test(path)) return path;
  const percentEncode = (character: string): string => Buffer.from(character).toString('hex').replace(/../g, '%$&');
  return `file://${path.replace(/[^\w./-]/gu, percentEncode)}`;
}

/** The variables with which a gateway on this machine joins. */
export function joinVariables({ controlUrl, clusterSecret, store }: JoinSettings): Record<string, string> {
  if (!PLAIN.test(clusterSecret)) {
    throw new SettingsError(
      'SLUICE_CLUSTER_SECRET goes into gateway.env unquoted: use only letters, digits and %+,-./:=@_, or leave it unset.',
    );
  }
  return { SLUICE_CONTROL_URL: controlUrl, SLUICE_CLUSTER_SECRET: clusterSecret, SLUICE_STORE: plainPath(store) };
}

export async function readGatewayEnv(path: string): Promise<Environment> {
  return { ...parseEnv((await unlessMissing(readFile(path, 'utf8'))) ?? '') };
}

export function writeGatewayEnv(path: string, variables: Record<string, string>): Promise<void> {
  const lines = Object.entries(variables).map(([name, value]) => `${name}=${value}\n`);
  return writeSecretFile(path, lines.join(''));
}
