// The text of systemd's files. Each has its own quoting, in which a user's words must stay as they are.
import { usageError } from '../exit.js';

/** The settings that belong to a server. The others name a client's server and key. */
const SERVER_SETTING = /^(AWS_\w+|SLUICE_(?!TOKEN|OIDC_|BASE_URL$|PROFILE$|DATA$|SITES$|IDEMPOTENCY_KEY$)\w+)$/;
const NETWORK_SETTING = /^((https?|no)_proxy|NODE_EXTRA_CA_CERTS|SLUICE_SITES)$/i;
/** A service runs in another folder. */
const PATH_SETTING = /_(FILE|CERT|CERTS|BUNDLE|BIN)$|^SLUICE_(TLS|CLIENT)_KEY$|^SLUICE_(STORE|BACKUP_VAULT)$/;

function quoted(word: string): string {
  const escaped = word.replace(/[\\"]/g, '\\$&').replaceAll('%', '%%');
  return `"${escaped.replace(/\p{Cc}/gu, (sign) => `\\u${sign.charCodeAt(0).toString(16).padStart(4, '0')}`)}"`;
}

/** Has a unit wait for the disk of its folder. */
export function folderLine(folder: string): string {
  return `RequiresMountsFor=${quoted(folder)}\n`;
}

/** The template's unit, without its opening comment, and with this command. */
export function unitText(template: string, command: readonly string[], folder: string): string {
  const words = command.map((word) => quoted(word).replaceAll('$', () => '$$'));
  return template
    .slice(template.indexOf('[Unit]'))
    .replace(/^ExecStart=.*$/m, () => `ExecStart=${words.join(' ')}`)
    .replace('[Unit]\n', () => `[Unit]\n${folderLine(folder)}`);
}

/** Those of the environment's variables that the service needs too. */
export function settingsIn(
  env: NodeJS.ProcessEnv,
  { isServer, absolute }: { isServer: boolean; absolute: (path: string) => string },
): Record<string, string> {
  const settings: Record<string, string> = {};
  for (const [name, given = ''] of Object.entries(env)) {
    const value = given.trim();
    if (value === '' || !(NETWORK_SETTING.test(name) || (isServer && SERVER_SETTING.test(name)))) continue;
    settings[name] = PATH_SETTING.test(name) && !/^\w+:/.test(value) ? absolute(value) : value;
  }
  return settings;
}

/** Sets these variables in an environment file, and keeps its other lines. */
export function withSettings(text: string, settings: Record<string, string>): string {
  const kept = text.split('\n').filter((line) => !Object.hasOwn(settings, /^\s*(\w+)\s*=/.exec(line)?.[1] ?? ''));
  const added = Object.entries(settings).map(([name, value]) => {
    if (/\p{Cc}/u.test(value)) throw usageError(`${name} must be one line of text.`);
    return `${name}="${value.replace(/["\\$`]/g, '\\$&')}"`;
  });
  return `${[kept.join('\n').trimEnd(), ...added].join('\n').trimStart()}\n`;
}
