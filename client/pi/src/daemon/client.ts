/** The client of the daemon. It reconnects after a restart, subscribes the session again, and resends requests. */

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { abortable } from "../abortable.ts";
import { type Attend, type Methods, PROTOCOL, VERSION } from "../protocol.ts";
import { Connection, ConnectionClosed } from "./connection.ts";
import { daemonUnavailable } from "./errors.ts";
import { connectIfRunning, startDaemon, storeHome } from "./locate.ts";

/** Methods that get an idempotency key, which makes them safe to send twice. */
const WITH_IDEMPOTENCY_KEY = new Set<keyof Methods>(["workflow", "retry", "subagent.run", "subagent.retry"]);
/** Methods that, if sent twice, would act twice or misreport what the first request did. */
const NOT_REPEATABLE = new Set<keyof Methods>([
  "resume",
  "respond",
  "steer",
  "restart",
  "delete",
  "cleanup",
  "action.run",
]);

const MAX_DISCONNECTS = 20;
const HEALTHY_MS = 5000; // A connection that lasted this long resets the count of disconnects.
const FIRST_DELAY_MS = 200;
const IDLE_DELAY_MS = 2000;
const MAX_DELAY_MS = 30_000;

export interface ClientOptions {
  readonly attend: Attend;
  readonly signal: AbortSignal;
  onNotification(method: string, params: unknown): void;
  onLost(): void;
  /** Whether to restart a daemon that has exited. When no run needs it, the user may have stopped it on purpose. */
  needsDaemon(): boolean;
}

export class DaemonClient {
  readonly #options: ClientOptions;
  #connection: Connection | undefined;
  #opening: Promise<void> | undefined;
  #isReconnecting = false;

  constructor(options: ClientOptions) {
    this.#options = options;
    options.signal.addEventListener("abort", () => this.#connection?.close());
  }

  /** Connects, to receive notifications. Without a store there are none, so the first request starts the daemon. */
  async connectIfStoreExists(): Promise<void> {
    if (existsSync(storeHome())) await this.#connected().catch(() => {}); // The first request reports the error.
  }

  /** Sends a request and returns its result. After a disconnect it sends the request again, if that is safe. */
  async call<M extends keyof Methods>(method: M, input: Methods[M][0], signal?: AbortSignal): Promise<Methods[M][1]> {
    const params = WITH_IDEMPOTENCY_KEY.has(method) ? { idempotencyKey: randomUUID(), ...input } : input;
    const cancelled = signal ? AbortSignal.any([signal, this.#options.signal]) : this.#options.signal;
    for (let disconnects = 0; disconnects < MAX_DISCONNECTS; ) {
      cancelled.throwIfAborted();
      const startedAt = performance.now();
      let wasSent = false;
      try {
        const connection = this.#current ?? (await abortable(cancelled, this.#connected()));
        wasSent = true;
        return await abortable(cancelled, connection.request(method, params));
      } catch (error) {
        if (!(error instanceof ConnectionClosed)) throw error;
        if (wasSent && NOT_REPEATABLE.has(method)) {
          throw daemonUnavailable(
            "The daemon restarted before it answered. See whether this took effect before repeating it.",
          );
        }
        disconnects = performance.now() - startedAt < HEALTHY_MS ? disconnects + 1 : 0;
      }
    }
    throw daemonUnavailable("The daemon keeps hanging up. See its journal, or daemon.log in PIEWF_HOME.");
  }

  get #current(): Connection | undefined {
    return this.#connection?.isOpen ? this.#connection : undefined;
  }

  async #connected(): Promise<Connection> {
    if (!this.#isReconnecting) this.#reconnectForever().catch(() => {}); // It rejects when the session ends.
    while (!this.#current) await this.#open(true);
    return this.#current;
  }

  #open(mayStart: boolean): Promise<void> {
    this.#opening ??= this.#handshake(mayStart).finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  async #handshake(mayStart: boolean): Promise<void> {
    const { attend, signal, onNotification, onLost } = this.#options;
    const socket = (await connectIfRunning()) ?? (mayStart ? await startDaemon(signal) : undefined);
    if (!socket) return;
    const connection = new Connection(socket, onNotification);
    try {
      await abortable(signal, connection.request("hello", { protocol: PROTOCOL, version: VERSION }));
      await abortable(signal, connection.request("session.attend", attend));
      this.#connection = connection;
      void connection.closed.then(() => this.#current || onLost());
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  /** Reconnects whenever the connection closes, with exponential backoff, until the session ends. */
  async #reconnectForever(): Promise<never> {
    this.#isReconnecting = true;
    const { signal, needsDaemon } = this.#options;
    for (let delay = FIRST_DELAY_MS; ; ) {
      await sleep(delay, undefined, { signal, ref: false });
      if (!this.#current) await this.#open(needsDaemon()).catch(() => {});
      const startedAt = performance.now();
      await this.#current?.closed;
      const wasHealthy = performance.now() - startedAt >= HEALTHY_MS;
      delay = wasHealthy ? FIRST_DELAY_MS : Math.min(2 * delay, needsDaemon() ? MAX_DELAY_MS : IDLE_DELAY_MS);
    }
  }
}
