/** The `Session` of an open Pi session, with the parts that act on what the daemon says. */

import { setMaxListeners } from "node:events";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { caller, hasDecidedTrust } from "./caller.ts";
import { messageOf } from "./daemon/errors.ts";
import { Link } from "./daemon/link.ts";
import { Aborts } from "./delivery/aborts.ts";
import { Foreground } from "./delivery/foreground.ts";
import { Inbox } from "./delivery/inbox.ts";
import { Questions } from "./delivery/questions.ts";
import { welcome } from "./delivery/welcome.ts";
import { plain } from "./draw/text.ts";
import type { Opening } from "./index.ts";
import type { Context, Methods } from "./protocol.ts";
import { ScriptTools } from "./script-tools.ts";
import type { Session, Tidings } from "./session.ts";
import { isAtRest } from "./states.ts";

const BLOCKED = "workflow:blocked";
/** Time enough to start a daemon. One that hangs must not hold up a prompt for ever. */
const CATCH_UP_MS = 10_000;

type Listener = (params: never) => unknown;

export class LiveSession implements Session {
  readonly id: string;
  readonly ctx: ExtensionContext;
  readonly signal: AbortSignal;
  readonly questions: Questions;
  readonly inbox: Inbox;
  readonly aborts: Aborts;
  readonly foreground: Foreground;
  readonly scriptTools: ScriptTools;
  lostAt: number | undefined;

  readonly #pi: ExtensionAPI;
  /** As the session began, since files may arrive later. */
  readonly #isTrustDecided: boolean;
  readonly #link: Link;
  readonly #caughtUp: Promise<void>;
  readonly #patience = Promise.withResolvers<void>();
  readonly #closing = new AbortController();
  readonly #listeners = new Map<string, Set<Listener>>();
  readonly #going = new Set<string>();
  #dialogs = 0;

  constructor(pi: ExtensionAPI, opening: Opening) {
    const { ctx } = opening;
    this.#pi = pi;
    this.#isTrustDecided = hasDecidedTrust(ctx);
    this.id = ctx.sessionManager.getSessionId();
    this.ctx = ctx;
    this.signal = this.#closing.signal;
    setMaxListeners(0, this.signal); // each call in flight has one
    this.#link = new Link({
      attend: { sessionId: this.id, cwd: ctx.cwd },
      signal: this.signal,
      onNotice: (method, params) => this.#tell(method, params),
      onLost: () => {
        this.lostAt ??= Date.now();
        this.#tell("lost", null);
      },
      needsDaemon: () => this.#going.size > 0,
    });
    this.questions = new Questions(this);
    this.inbox = new Inbox(pi, this, this.questions, opening);
    this.aborts = new Aborts(this);
    this.foreground = new Foreground(this, this.inbox, this.aborts);
    this.scriptTools = new ScriptTools(this, this.inbox);
    welcome(this);

    this.on("session.lifecycle", ({ name, payload }) => pi.events.emit(name, payload));
    this.on("session.welcome", () => {
      this.lostAt = undefined;
      this.#going.clear();
    });
    this.on("session.progress", ({ tree: { run } }) => {
      if (isAtRest(run.state)) this.#going.delete(run.runId);
      else this.#going.add(run.runId);
    });
    this.onClose(() => this.#dialogs > 0 && pi.events.emit(BLOCKED, { active: false }));
    this.#caughtUp = this.#link.attend().then(() => this.inbox.caughtUp());
  }

  /** Waits for the news that was owed to the session as it opened. */
  async caughtUp(): Promise<void> {
    const timer = setTimeout(this.#patience.resolve, CATCH_UP_MS);
    await Promise.race([this.#caughtUp, this.#patience.promise]);
    clearTimeout(timer);
  }

  close(isReload = false): void {
    if (this.signal.aborted) return;
    if (!isStale(this.ctx)) this.inbox.acknowledge();
    if (isReload && this.#going.size > 0) this.call("session.reload", { sessionId: this.id }).catch(() => {});
    this.scriptTools.close(isReload);
    this.#closing.abort();
  }

  call<M extends keyof Methods>(method: M, params: Methods[M][0], signal?: AbortSignal): Promise<Methods[M][1]> {
    return this.#link.call(method, params, signal);
  }

  context(): Context {
    return caller(this.#pi, this.ctx, this.#isTrustDecided);
  }

  on<N extends keyof Tidings>(notice: N, listener: (params: Tidings[N]) => unknown): () => void {
    const listeners = this.#listeners.get(notice) ?? new Set();
    this.#listeners.set(notice, listeners.add(listener));
    return () => void listeners.delete(listener);
  }

  async guard(work: () => unknown): Promise<void> {
    try {
      if (this.#stillOpen()) await work();
    } catch (error) {
      if (this.#stillOpen()) this.ctx.ui.notify(plain(`Workflows: ${messageOf(error)}`), "error");
    }
  }

  onClose(work: () => void): void {
    this.signal.addEventListener("abort", () => isStale(this.ctx) || work());
  }

  isAwaited(runId: string): boolean {
    return this.foreground.isAwaited(runId);
  }

  isAbandoned(runId: string): boolean {
    return this.foreground.isAbandoned(runId);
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

  #tell(method: string, params: unknown): void {
    for (const listener of [...(this.#listeners.get(method) ?? [])]) void this.guard(() => listener(params as never));
  }

  /** A program that embeds Pi may dispose of a session with no `session_shutdown`. This one then closes itself. */
  #stillOpen(): boolean {
    if (isStale(this.ctx)) this.close();
    return !this.signal.aborted;
  }
}

function isStale(ctx: ExtensionContext): boolean {
  try {
    ctx.isIdle();
    return false;
  } catch {
    return true;
  }
}
