/** A line to the daemon that outlasts its restarts, and attends anew on each connection. */

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type Attend, type Methods, PROTOCOL, VERSION } from "../protocol.ts";
import { unless } from "../signals.ts";
import { Connection, HungUp } from "./connection.ts";
import { unavailable } from "./errors.ts";
import { dial, start, storeHome } from "./locate.ts";

/** An idempotency key makes these safe to ask twice. */
const KEYED = new Set<keyof Methods>(["workflow", "retry", "subagent.run", "subagent.retry"]);
/** These would act twice, or misreport what the first asking did. */
const ONCE_ONLY = new Set<keyof Methods>(["resume", "respond", "steer", "restart", "delete", "cleanup", "action.run"]);

const HANGUPS = 20;
const HEALTHY_MS = 5000; // a connection that lasted this long is no sign of a crash loop
const FIRST_PAUSE_MS = 200;
const IDLE_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 30_000;

export interface Attendee {
  readonly attend: Attend;
  readonly signal: AbortSignal;
  onNotice(method: string, params: unknown): void;
  onLost(): void;
  /** Whether a daemon that has gone should be started again. Otherwise a person may have stopped it on purpose. */
  needsDaemon(): boolean;
}

export class Link {
  readonly #attendee: Attendee;
  #connection: Connection | undefined;
  #opening: Promise<void> | undefined;
  #isKept = false;

  constructor(attendee: Attendee) {
    this.#attendee = attendee;
    attendee.signal.addEventListener("abort", () => this.#connection?.close());
  }

  /** Without a store there is nothing to hear of, so the daemon is left for the first call to start. */
  async attend(): Promise<void> {
    if (existsSync(storeHome())) await this.#connected().catch(() => {}); // the first call reports it
  }

  async call<M extends keyof Methods>(method: M, given: Methods[M][0], signal?: AbortSignal): Promise<Methods[M][1]> {
    const params = KEYED.has(method) ? { idempotencyKey: randomUUID(), ...given } : given;
    const until = signal ? AbortSignal.any([signal, this.#attendee.signal]) : this.#attendee.signal;
    for (let hangups = 0; hangups < HANGUPS; ) {
      until.throwIfAborted();
      const began = performance.now();
      let wasSent = false;
      try {
        const connection = this.#current ?? (await unless(until, this.#connected()));
        wasSent = true;
        return await unless(until, connection.request(method, params));
      } catch (error) {
        if (!(error instanceof HungUp)) throw error;
        if (wasSent && ONCE_ONLY.has(method)) {
          throw unavailable(
            "The daemon restarted before it answered. See whether this took effect before repeating it.",
          );
        }
        hangups = performance.now() - began < HEALTHY_MS ? hangups + 1 : 0;
      }
    }
    throw unavailable("The daemon keeps hanging up. See its journal, or daemon.log in PIEWF_HOME.");
  }

  get #current(): Connection | undefined {
    return this.#connection?.isOpen ? this.#connection : undefined;
  }

  async #connected(): Promise<Connection> {
    if (!this.#isKept) this.#keep().catch(() => {}); // it ends with the session
    while (!this.#current) await this.#open(true);
    return this.#current;
  }

  #open(mayStart: boolean): Promise<void> {
    this.#opening ??= this.#greet(mayStart).finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  async #greet(mayStart: boolean): Promise<void> {
    const { attend, signal, onNotice, onLost } = this.#attendee;
    const socket = (await dial()) ?? (mayStart ? await start(signal) : undefined);
    if (!socket) return;
    const connection = new Connection(socket, onNotice);
    try {
      await unless(signal, connection.request("hello", { protocol: PROTOCOL, version: VERSION }));
      await unless(signal, connection.request("session.attend", attend));
      this.#connection = connection;
      void connection.closed.then(() => this.#current || onLost());
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  async #keep(): Promise<never> {
    this.#isKept = true;
    const { signal, needsDaemon } = this.#attendee;
    for (let pause = FIRST_PAUSE_MS; ; ) {
      await sleep(pause, undefined, { signal, ref: false });
      if (!this.#current) await this.#open(needsDaemon()).catch(() => {});
      const began = performance.now();
      await this.#current?.closed;
      const wasHealthy = performance.now() - began >= HEALTHY_MS;
      pause = wasHealthy ? FIRST_PAUSE_MS : Math.min(2 * pause, needsDaemon() ? LONGEST_PAUSE_MS : IDLE_PAUSE_MS);
    }
  }
}
