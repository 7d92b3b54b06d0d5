import { Agent, buildConnector, type Dispatcher } from 'undici';
import { z } from 'zod';
import { codeOf, type Reason, SluiceError } from '../../shared/errors.js';
import {
  CLUSTER_SECRET_HEADER,
  FailureBody,
  INSTALLATION_HEADER,
  type InternalCall,
  PROTOCOL,
  PROTOCOL_HEADER,
} from '../../shared/internal/call.js';
import { formatMark, type Mark, MARKS_HEADER, MarkSet } from '../../shared/internal/marks.js';
import { POLLS_PATH } from '../../shared/internal/polls.js';
import { FORWARDED, forwardingProof } from '../../shared/node/cluster-secret.js';
import type { GatewaySettings } from '../../shared/node/settings.js';
import { trustingOnly } from '../../shared/node/tls.js';
import { Channel, type Endpoint, NoAnswer, PollChannel, type Polled } from './channel.js';
import { post, type Posted } from './post.js';

const CONNECT_TIMEOUT_MS = 2000;
const CHANNEL_DEADLINE_MS = 2000;
/** These fail before a byte of the request has left, so another control may be asked whatever the request is. */
const NEVER_SENT = new Set([
  'ECONNREFUSED',
  'EHOSTUNREACH',
  'ENETUNREACH',
  'ENOTFOUND',
  'EAI_AGAIN',
  'UND_ERR_CONNECT_TIMEOUT',
]);

/** Another replica may not have these. */
const OWN_TROUBLES: readonly Reason[] = ['database_unavailable', 'database_behind', 'shutting_down'];

/** A client's call of the JSON API. */
export interface ForwardedCall {
  client: { address: string; requestId: string; origin: string | undefined };
  method: string;
  path: string;
  headers: Record<string, string>;
  body: Buffer | null;
  /** For the head of the answer. */
  deadlineMs: number;
  signal: AbortSignal;
}

function wasNeverSent(error: unknown): boolean {
  return NEVER_SENT.has(codeOf(error) ?? '');
}

export function controlUnavailable(cause?: unknown): SluiceError {
  return new SluiceError('control_unavailable', 'The gateway cannot reach control. Try again shortly.', { cause });
}

/** Control refused the gateway itself. To a client that is an outage, not a fault of its own credential. */
export class GatewayRefused extends Error {
  override readonly name = 'GatewayRefused';
}

/** The gateway's link to control. It stays with one replica until that fails. */
export class ControlClient {
  readonly #agent: Agent;
  readonly #headers: Record<string, string>;
  readonly #proof: string;
  readonly #marks = new MarkSet();
  #current = 0;
  /** By the path of their calls. */
  readonly #channels = new Map<string, Channel>();
  /** By origin: polls stay with the control that has them when other calls move on. */
  readonly #pollChannels = new Map<string, PollChannel>();

  constructor(
    private readonly settings: Pick<GatewaySettings, 'controlUrls' | 'clusterSecret' | 'clusterCa' | 'clientIdentity'>,
  ) {
    const trust = { timeout: CONNECT_TIMEOUT_MS, ...trustingOnly(settings.clusterCa) };
    this.#agent = new Agent({
      connect: (options, callback) => buildConnector({ ...trust, ...settings.clientIdentity?.pair })(options, callback),
      keepAliveMaxTimeout: 30_000,
    });
    this.#headers = {
      'content-type': 'application/json',
      [CLUSTER_SECRET_HEADER]: settings.clusterSecret,
      [PROTOCOL_HEADER]: PROTOCOL,
    };
    this.#proof = forwardingProof(settings.clusterSecret);
  }

  /** From now on, a control of any other installation refuses this gateway. */
  bindTo(installationId: string): void {
    this.#headers[INSTALLATION_HEADER] = installationId;
  }

  get newestMark(): Mark | undefined {
    return this.#marks.newest;
  }

  /** From now on, a control whose database lacks one of these marks refuses this gateway and its clients. */
  carry(marks: readonly Mark[]): void {
    for (const mark of marks) this.#marks.add(mark);
    this.#headers[MARKS_HEADER] = this.#marks.all.map(formatMark).join();
  }

  call<C extends InternalCall>(
    call: C,
    request: z.input<C['request']>,
    deadlineMs: number,
    signal?: AbortSignal,
  ): Promise<z.output<C['response']>> {
    return this.post<C['response']>(call, JSON.stringify(request), deadlineMs, signal);
  }

  post<Response extends z.ZodType>(
    { path, response }: { path: string; response: Response },
    body: string,
    deadlineMs: number,
    signal?: AbortSignal,
  ): Promise<z.output<Response>> {
    return this.#ask(response, (origin) =>
      post(this.#agent, { origin, method: 'POST', path, headers: this.#headers, body }, deadlineMs, signal),
    );
  }

  /** For what every download waits for. Calls of one kind must not overlap, and one whose connection fails is made again. */
  postOnChannel<Response extends z.ZodType>(
    { path, response }: { path: string; response: Response },
    body: string,
  ): Promise<z.output<Response>> {
    const mayRepeat = (error: unknown): boolean => !(error instanceof NoAnswer);
    const send = async (origin: string): Promise<Posted> => {
      const open = this.#channels.get(path);
      try {
        if (open?.origin === origin && !open.isClosed) return await open.ask(body);
      } catch (error) {
        if (!mayRepeat(error)) throw error;
      }
      open?.close();
      const channel = new Channel(this.#endpoint(origin, path), CHANNEL_DEADLINE_MS);
      this.#channels.set(path, channel);
      return channel.ask(body);
    };
    return this.#ask(response, send, mayRepeat);
  }

  forward(call: ForwardedCall): Promise<Dispatcher.ResponseData> {
    const { method, path, body, deadlineMs, signal } = call;
    return this.#forward(call, (origin, headers) =>
      this.#agent.request({ origin, method, path, headers, body, headersTimeout: deadlineMs, signal }),
    );
  }

  /** Forwards a GET that waits. It gives nothing when the wait is over, but the answer is so large that `forward` must fetch it. */
  poll(call: ForwardedCall): Promise<Polled | undefined> {
    return this.#forward(call, (origin, headers) => {
      let channel = this.#pollChannels.get(origin);
      if (!channel || channel.isClosed)
        this.#pollChannels.set(origin, (channel = new PollChannel(this.#endpoint(origin, POLLS_PATH))));
      return channel.ask({ path: call.path, headers }, call.deadlineMs, call.signal);
    });
  }

  close(): Promise<void> {
    for (const channel of [...this.#channels.values(), ...this.#pollChannels.values()]) channel.close();
    return this.#agent.destroy();
  }

  #endpoint(origin: string, path: string): Endpoint {
    return { dispatcher: this.#agent, origin, path, headers: this.#headers };
  }

  async #forward<Answer>(
    { client, headers, signal }: ForwardedCall,
    send: (origin: string, headers: Record<string, string>) => Promise<Answer>,
  ): Promise<Answer> {
    const marks = this.#headers[MARKS_HEADER];
    const all = {
      ...headers,
      ...(marks !== undefined && { [MARKS_HEADER]: marks }),
      ...(client.origin !== undefined && { [FORWARDED.origin]: client.origin }),
      [FORWARDED.proof]: this.#proof,
      [FORWARDED.address]: client.address,
      [FORWARDED.requestId]: client.requestId,
    };
    try {
      return await this.#withFailover((origin) => send(origin, all), wasNeverSent, signal);
    } catch (error) {
      signal.throwIfAborted();
      throw controlUnavailable(error);
    }
  }

  async #ask<Response extends z.ZodType>(
    response: Response,
    send: (origin: string) => Promise<Posted>,
    mayRepeat = wasNeverSent,
  ): Promise<z.output<Response>> {
    try {
      let asked = this.#current;
      const { status, text } = await this.#withFailover((origin, index) => {
        asked = index;
        return send(origin);
      }, mayRepeat);
      const json: unknown = JSON.parse(text);
      if (status === 200) return z.parse(response, json);
      const failure = FailureBody.parse(json);
      if (OWN_TROUBLES.includes(failure.reason)) this.#leave(asked);
      throw failure.reason === 'cluster_secret_invalid'
        ? new GatewayRefused(failure.message)
        : SluiceError.fromFailure(failure);
    } catch (error) {
      throw error instanceof SluiceError ? error : controlUnavailable(error);
    }
  }

  /** Calls that fail together move on only once. */
  #leave(index: number): void {
    if (this.#current === index) this.#current = (index + 1) % this.settings.controlUrls.length;
  }

  async #withFailover<Answer>(
    ask: (origin: string, index: number) => Promise<Answer>,
    mayRepeat: (error: unknown) => boolean,
    abandoned?: AbortSignal,
  ): Promise<Answer> {
    const { controlUrls } = this.settings;
    for (let untried = controlUrls.length - 1; ; untried--) {
      const index = this.#current;
      try {
        return await ask(controlUrls[index] ?? '', index);
      } catch (error) {
        if (!abandoned?.aborted) this.#leave(index);
        if (untried <= 0 || !mayRepeat(error)) throw error;
      }
    }
  }
}
