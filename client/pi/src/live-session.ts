/** The `Session` of an open Pi session, with the parts that act on what the daemon says. */

import { setMaxListeners } from "node:events";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { caller } from "./caller.ts";
import { messageOf } from "./daemon/errors.ts";
import { Link } from "./daemon/link.ts";
import { Foreground } from "./delivery/foreground.ts";
import { Inbox } from "./delivery/inbox.ts";
import { welcome } from "./delivery/welcome.ts";
import type { Context, Methods, Notices } from "./protocol.ts";
import { ScriptTools } from "./script-tools.ts";
import type { Session } from "./session.ts";
import { isAtRest } from "./states.ts";

const BLOCKED = "workflow:blocked";

type Listener = (params: never) => void;

export class LiveSession implements Session {
  readonly id: string;
  readonly ctx: ExtensionContext;
  readonly signal: AbortSignal;
  readonly inbox: Inbox;
  readonly foreground: Foreground;
  readonly scriptTools: ScriptTools;

  readonly #pi: ExtensionAPI;
  readonly #link: Link;
  readonly #attended: Promise<void>;
  readonly #closing = new AbortController();
  readonly #listeners = new Map<string, Set<Listener>>();
  readonly #going = new Set<string>();
  #dialogs = 0;

  constructor(pi: ExtensionAPI, ctx: ExtensionContext) {
    this.#pi = pi;
    this.id = ctx.sessionManager.getSessionId();
    this.ctx = ctx;
    this.signal = this.#closing.signal;
    setMaxListeners(0, this.signal); // each call in flight has one
    this.#link = new Link({
      attend: { sessionId: this.id, cwd: ctx.cwd },
      signal: this.signal,
      onNotice: (method, params) => this.#tell(method, params),
      needsDaemon: () => this.#going.size > 0,
    });
    this.inbox = new Inbox(pi, this);
    this.foreground = new Foreground(this, this.inbox);
    this.scriptTools = new ScriptTools(this);
    welcome(this);

    this.on("session.lifecycle", ({ name, payload }) => pi.events.emit(name, payload));
    this.on("session.welcome", () => this.#going.clear());
    this.on("session.progress", ({ tree: { run } }) => {
      if (isAtRest(run.state)) this.#going.delete(run.runId);
      else this.#going.add(run.runId);
    });
    this.#attended = this.#link.attend();
  }

  /** Waits for the news that was owed to the session as it opened. */
  async caughtUp(): Promise<void> {
    await this.#attended;
    await this.inbox.caughtUp();
  }

  close(): void {
    if (this.#dialogs > 0) this.#pi.events.emit(BLOCKED, { active: false });
    this.#closing.abort();
  }

  call<M extends keyof Methods>(method: M, params: Methods[M][0], signal?: AbortSignal): Promise<Methods[M][1]> {
    return this.#link.call(method, params, signal);
  }

  context(): Context {
    return caller(this.#pi, this.ctx);
  }

  on<N extends keyof Notices>(notice: N, listener: (params: Notices[N]) => void): () => void {
    const listeners = this.#listeners.get(notice) ?? new Set();
    this.#listeners.set(notice, listeners.add(listener));
    return () => void listeners.delete(listener);
  }

  isAwaited(runId: string): boolean {
    return this.foreground.isAwaited(runId);
  }

  moveToBackground(runId: string): Promise<void> {
    return this.foreground.moveToBackground(runId);
  }

  async blocked<T>(label: string, dialog: () => Promise<T>): Promise<T> {
    if (this.#dialogs++ === 0) this.#pi.events.emit(BLOCKED, { active: true, label });
    try {
      return await dialog();
    } finally {
      if (--this.#dialogs === 0 && !this.signal.aborted) this.#pi.events.emit(BLOCKED, { active: false });
    }
  }

  /** A listener's fault must not take Pi down, nor keep the notice from the others. */
  #tell(method: string, params: unknown): void {
    for (const listener of [...(this.#listeners.get(method) ?? [])]) {
      try {
        if (!this.signal.aborted) listener(params as never);
      } catch (error) {
        this.ctx.ui.notify(`Workflows: ${messageOf(error)}`, "error");
      }
    }
  }
}
