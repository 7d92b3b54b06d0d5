import { createHash, randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { connect } from 'node:net';
import { buffer } from 'node:stream/consumers';

export const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');

export const uniqueName = (prefix) => `${prefix}-${randomUUID().slice(0, 8)}`;

/** A whole answer: `{status, headers, bytes, text, body}`, where `body` is the parsed JSON. */
export async function readAnswer(res) {
  const bytes = await buffer(res);
  const isJson = res.headers['content-type']?.startsWith('application/json') && bytes.length > 0;
  return {
    status: res.statusCode,
    headers: res.headers,
    bytes,
    body: isJson ? JSON.parse(bytes) : undefined,
    get text() {
      return bytes.toString();
    },
  };
}

/** A plain HTTP client that sends paths exactly as they are given. */
export class Client {
  constructor(url, token, options = {}) {
    Object.assign(this, { url, token, options });
  }

  as(token) {
    return new Client(this.url, token, this.options);
  }

  via(url) {
    return new Client(url, this.token, this.options);
  }

  /** Begins a request and leaves its body to the caller. `req.response` gives the response's stream. */
  open(method, path, headers = {}) {
    const authorization = this.token ? { authorization: `Bearer ${this.token}` } : {};
    const req = (this.url.startsWith('https') ? https : http).request(this.url, {
      method,
      path,
      headers: { ...authorization, ...headers },
      ...this.options,
    });
    req.response = once(req, 'response').then(([res]) => res);
    req.response.catch(() => undefined);
    return req.on('error', () => undefined);
  }

  /** An object is sent as JSON, and text or bytes as they are. */
  async send(method, path, body, headers = {}) {
    const isJson = typeof body === 'object' && !(body instanceof Uint8Array);
    const req = this.open(method, path, isJson ? { 'content-type': 'application/json', ...headers } : headers);
    return readAnswer(await req.end(isJson ? JSON.stringify(body) : body).response);
  }

  get = (path, headers) => this.send('GET', path, undefined, headers);
  head = (path, headers) => this.send('HEAD', path, undefined, headers);
  delete = (path, headers) => this.send('DELETE', path, undefined, headers);
  put = (path, body, headers) => this.send('PUT', path, body, headers);
  post = (path, body, headers) => this.send('POST', path, body, headers);
  patch = (path, body, headers) => this.send('PATCH', path, body, headers);

  /**
   * A download whose head has arrived and whose body waits to be read. Its connection is new, because Linux may have
   * grown a used one's buffer to 32 MiB, which swallows the whole body.
   */
  startDownload(path, headers) {
    return new Client(this.url, this.token, { agent: false, ...this.options }).open('GET', path, headers).end()
      .response;
  }

  /** The items of every page of a listing. */
  async all(path, limit = 100) {
    const items = [];
    for (let after = ''; after !== null;) {
      const page = expectSuccess(
        await this.get(`${path}${path.includes('?') ? '&' : '?'}limit=${limit}&after=${after}`),
      );
      items.push(...page.items);
      after = page.items.length === 0 ? null : page.next;
    }
    return items;
  }

  /** Creates a repository: `{name, R}`, where `R` is its path. */
  async repository(settings = {}) {
    const { name } = expectSuccess(await this.post('/api/v1/repositories', { name: uniqueName('repo'), ...settings }));
    return { name, R: `/api/v1/repositories/${name}` };
  }

  /** Creates a principal with a key, and gives a client that acts as it. */
  async principal(grants, settings = {}) {
    const name = uniqueName('agent');
    expectSuccess(await this.post('/api/v1/principals', { name, kind: 'service', grants, ...settings }));
    const { id, secret } = expectSuccess(await this.post(`/api/v1/principals/${name}/keys`, {}));
    return Object.assign(this.as(secret), { name, keyId: id });
  }

  /** Creates a group with these members, and gives its name. */
  async group(grants, ...members) {
    const { name } = expectSuccess(await this.post('/api/v1/groups', { name: uniqueName('team'), grants }));
    for (const member of members) expectSuccess(await this.put(`/api/v1/groups/${name}/members/${member.name}`));
    return name;
  }

  /** Publishes random bytes: `{bytes, artifact}`. */
  async publishRandom(path, size) {
    const bytes = randomBytes(size);
    return { bytes, artifact: expectSuccess(await this.put(path, bytes)) };
  }

  /** Writes bytes on a new connection, and gives all that comes back until it closes. */
  async raw(bytes, { halfClose = false } = {}) {
    const { hostname, port } = new URL(this.url);
    const socket = connect({ host: hostname, port, allowHalfOpen: halfClose });
    if (halfClose) socket.end(bytes);
    else socket.write(bytes);
    return (await buffer(socket)).toString();
  }
}

export function expectSuccess({ status, body, text }) {
  if (status >= 300) throw new Error(`Expected success, and got ${status} ${text}`);
  return body;
}

/** An answer as `404 artifact_not_found`, or as its bare status. */
export function outcome({ status, headers }) {
  return [status, headers['x-error-reason']].filter(Boolean).join(' ');
}
