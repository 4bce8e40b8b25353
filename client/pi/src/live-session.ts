/** Implements `Session`: it owns the daemon client and the parts that act on the daemon's notifications. */

import { setMaxListeners } from "node:events";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { callerContext, hasDecidedTrust } from "./caller.ts";
import { DaemonClient } from "./daemon/client.ts";
import { messageOf } from "./daemon/errors.ts";
import { AbortHandler } from "./delivery/aborts.ts";
import { ForegroundCalls } from "./delivery/foreground.ts";
import { Inbox } from "./delivery/inbox.ts";
import { QuestionDialogs } from "./delivery/questions.ts";
import { handleWelcome } from "./delivery/welcome.ts";
import { plain } from "./draw/text.ts";
import type { Context, Methods } from "./protocol.ts";
import { ScriptTools } from "./script-tools.ts";
import type { EventName, Session, SessionEvents, StartupState } from "./session.ts";
import { isInactive } from "./states.ts";

const BLOCKED = "workflow:blocked";
/** This is long enough to start a daemon, and keeps one that hangs from blocking a prompt for ever. */
const BACKLOG_TIMEOUT_MS = 10_000;

type Listener = (params: never) => unknown;

export class LiveSession implements Session {
  readonly id: string;
  readonly ctx: ExtensionContext;
  readonly signal: AbortSignal;
  readonly questions: QuestionDialogs;
  readonly inbox: Inbox;
  readonly aborts: AbortHandler;
  readonly foreground: ForegroundCalls;
  readonly scriptTools: ScriptTools;
  lostAt: number | undefined;

  readonly #pi: ExtensionAPI;
  /** It is read once as the session starts, because project files may appear later. */
  readonly #isTrustDecided: boolean;
  readonly #client: DaemonClient;
  readonly #backlog: Promise<void>;
  readonly #backlogTimeout = Promise.withResolvers<void>();
  readonly #closing = new AbortController();
  readonly #listeners = new Map<string, Set<Listener>>();
  readonly #activeRuns = new Set<string>();
  #openDialogs = 0;

  constructor(pi: ExtensionAPI, startup: StartupState) {
    const { ctx } = startup;
    this.#pi = pi;
    this.#isTrustDecided = hasDecidedTrust(ctx);
    this.id = ctx.sessionManager.getSessionId();
    this.ctx = ctx;
    this.signal = this.#closing.signal;
    setMaxListeners(0, this.signal); // Each request in flight adds a listener.
    this.#client = new DaemonClient({
      attend: { sessionId: this.id, cwd: ctx.cwd },
      signal: this.signal,
      onNotification: (method, params) => this.#emit(method, params),
      onLost: () => {
        this.lostAt ??= Date.now();
        this.#emit("lost", null);
      },
      needsDaemon: () => this.#activeRuns.size > 0,
    });
    this.questions = new QuestionDialogs(this);
    this.inbox = new Inbox(pi, this, this.questions, startup);
    this.aborts = new AbortHandler(this);
    this.foreground = new ForegroundCalls(this, this.inbox, this.aborts);
    this.scriptTools = new ScriptTools(this, this.inbox);
    handleWelcome(this);

    this.on("session.lifecycle", ({ name, payload }) => pi.events.emit(name, payload));
    this.on("session.welcome", () => {
      this.lostAt = undefined;
      this.#activeRuns.clear();
    });
    this.on("session.progress", ({ tree: { run } }) => {
      if (isInactive(run.state)) this.#activeRuns.delete(run.runId);
      else this.#activeRuns.add(run.runId);
    });
    this.onClose(() => this.#openDialogs > 0 && pi.events.emit(BLOCKED, { active: false }));
    this.#backlog = this.#client.connectIfStoreExists().then(() => this.inbox.waitForBacklog());
  }

  /** Waits, for a limited time, for the news that accumulated while the session was closed. */
  async waitForBacklog(): Promise<void> {
    const timer = setTimeout(this.#backlogTimeout.resolve, BACKLOG_TIMEOUT_MS);
    await Promise.race([this.#backlog, this.#backlogTimeout.promise]);
    clearTimeout(timer);
  }

  close(isReload = false): void {
    if (this.signal.aborted) return;
    if (!isStale(this.ctx)) this.inbox.acknowledge();
    if (isReload && this.#activeRuns.size > 0) this.call("session.reload", { sessionId: this.id }).catch(() => {});
    this.scriptTools.close(isReload);
    this.#closing.abort();
  }

  call<M extends keyof Methods>(method: M, params: Methods[M][0], signal?: AbortSignal): Promise<Methods[M][1]> {
    return this.#client.call(method, params, signal);
  }

  context(): Context {
    return callerContext(this.#pi, this.ctx, this.#isTrustDecided);
  }

  on<N extends EventName>(event: N, listener: (params: SessionEvents[N]) => unknown, until?: AbortSignal): () => void {
    const listeners = this.#listeners.get(event) ?? new Set();
    this.#listeners.set(event, listeners.add(listener));
    const remove = () => void listeners.delete(listener);
    until?.addEventListener("abort", remove);
    return remove;
  }

  async guard(work: () => unknown): Promise<void> {
    try {
      if (this.#checkOpen()) await work();
    } catch (error) {
      if (this.#checkOpen()) this.ctx.ui.notify(plain(`Workflows: ${messageOf(error)}`), "error");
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

  async whileBlocked<T>(label: string, dialog: () => Promise<T>): Promise<T> {
    if (this.#openDialogs++ === 0) this.#pi.events.emit(BLOCKED, { active: true, label });
    try {
      return await dialog();
    } finally {
      if (--this.#openDialogs === 0 && !this.signal.aborted) this.#pi.events.emit(BLOCKED, { active: false });
    }
  }

  #emit(method: string, params: unknown): void {
    for (const listener of [...(this.#listeners.get(method) ?? [])]) void this.guard(() => listener(params as never));
  }

  /** Reports whether the session is open, closing it if an embedding program dropped it with no `session_shutdown`. */
  #checkOpen(): boolean {
    if (isStale(this.ctx)) this.close();
    return !this.signal.aborted;
  }
}

/** Whether Pi has invalidated the context, after which each of its methods throws. */
function isStale(ctx: ExtensionContext): boolean {
  try {
    ctx.isIdle();
    return false;
  } catch {
    return true;
  }
}
