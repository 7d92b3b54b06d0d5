import { type Dispatcher, EnvHttpProxyAgent } from 'undici';
import { SettingsError } from './variables.js';

const LOOPBACK = ['localhost', '127.0.0.1', '[::1]'];

function variable(name: string): string {
  return (process.env[name.toLowerCase()] ?? process.env[name] ?? '').trim();
}

/** curl takes a bare HOST:PORT too. No message quotes the value, which may hold a password. */
function proxyUrl(name: string): string {
  const given = variable(name);
  const url = given === '' || given.includes('://') ? given : `http://${given}`;
  if (url === '' || (URL.canParse(url) && /^https?:/i.test(url))) return url;
  throw new SettingsError(`${name} must name an HTTP proxy, such as http://proxy.example.com:3128.`);
}

export function hasProxy(): boolean {
  return variable('HTTP_PROXY') + variable('HTTPS_PROXY') !== '';
}

/** An agent that heeds HTTP_PROXY, HTTPS_PROXY and NO_PROXY. A proxy on another machine is never asked for this one's loopback. */
export function proxyAgent(options: EnvHttpProxyAgent.Options): Dispatcher {
  const isOff = variable('NO_PROXY') === '*';
  const [httpProxy = '', httpsProxy = ''] = isOff ? [] : ['HTTP_PROXY', 'HTTPS_PROXY'].map(proxyUrl);
  const isRemote = [httpProxy, httpsProxy].some((url) => url !== '' && !LOOPBACK.includes(new URL(url).hostname));
  const noProxy = [variable('NO_PROXY'), ...(isRemote ? LOOPBACK : [])].join();
  // Many proxies open a tunnel only to port 443, so plain HTTP goes without one.
  return new EnvHttpProxyAgent({ httpProxy, httpsProxy, noProxy, proxyTunnel: false, ...options });
}
