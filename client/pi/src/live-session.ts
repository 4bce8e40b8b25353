/** Implements `Session`: it owns the daemon client, describes this Pi to the daemon, and dispatches notifications. */

import { setMaxListeners } from "node:events";
import { existsSync, realpathSync } from "node:fs";
import {
  type ExtensionAPI,
  type ExtensionContext,
  hasTrustRequiringProjectResources,
  parseArgs,
  type ToolInfo,
} from "@earendil-works/pi-coding-agent";
import { DaemonClient } from "./daemon/client.ts";
import { messageOf } from "./daemon/errors.ts";
import { ForegroundCalls } from "./delivery/foreground.ts";
import { Inbox, QuestionDialogs } from "./delivery/inbox.ts";
import { byAttention } from "./draw/appearance.ts";
import { oneLine, plain } from "./draw/text.ts";
import type { Context, Methods, SessionTools, Summary } from "./protocol.ts";
import { ScriptTools } from "./script-tools.ts";
import type { EventName, Session, SessionEvents, StartupState } from "./session.ts";
import { hasEnded, isInactive } from "./states.ts";

const WORKFLOW_TOOL = /^(workflow$|workflow_|subagents_)/;
const BLOCKED = "workflow:blocked";
/** This is long enough to start a daemon, and keeps one that hangs from blocking a prompt for ever. */
const BACKLOG_TIMEOUT_MS = 10_000;

type Listener = (params: never) => unknown;

export class LiveSession implements Session {
  readonly id: string;
  readonly pi: ExtensionAPI;
  readonly ctx: ExtensionContext;
  readonly signal: AbortSignal;
  readonly questions: QuestionDialogs;
  readonly inbox: Inbox;
  readonly foreground: ForegroundCalls;
  readonly scriptTools: ScriptTools;
  lostAt: number | undefined;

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
    this.pi = pi;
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
    this.inbox = new Inbox(this, this.questions, startup);
    this.foreground = new ForegroundCalls(this, this.inbox);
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

  /** Waits, for a limited time, for the notices that accumulated while the session was closed. */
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
    const { pi, ctx } = this;
    const { PIEWF_LAUNCHER_PI, PIEWF_LAUNCHER_NODE, ...env } = process.env as Record<string, string>;
    return {
      cwd: ctx.cwd,
      env: { ...env, ...launcherVariables() },
      sessionId: ctx.sessionManager.getSessionId(),
      trusted: ctx.isProjectTrusted() && (this.#isTrustDecided || undefined), // The daemon decides if Pi has not.
      model: ctx.model && `${ctx.model.provider}/${ctx.model.id}:${pi.getThinkingLevel()}`,
      tools: sessionTools(pi),
    };
  }

  userContext({ sessionId }: Summary): Context {
    const context = this.context();
    // Another's run keeps its session, which gets its results, and its own model, tools and trust.
    return sessionId === this.id ? context : { cwd: context.cwd, env: context.env, sessionId };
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

  async whileBlocked<T>(label: string, dialog: () => Promise<T>): Promise<T> {
    if (this.#openDialogs++ === 0) this.pi.events.emit(BLOCKED, { active: true, label });
    try {
      return await dialog();
    } finally {
      if (--this.#openDialogs === 0 && !this.signal.aborted) this.pi.events.emit(BLOCKED, { active: false });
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

/** Reports whether Pi made a trust decision. It trusts a folder with no project resources without making one. */
function hasDecidedTrust(ctx: ExtensionContext): boolean {
  return hasTrustRequiringProjectResources(ctx.cwd) || parseArgs(process.argv.slice(2)).projectTrustOverride === true;
}

/** Returns the variables that make agents run in this same Pi, whatever is on PATH. */
function launcherVariables(): Record<string, string> {
  const script = process.argv[1] ?? "";
  const isOneBinary = /\$bunfs|~BUN/.test(script) || script === process.execPath;
  if (isOneBinary) return { PIEWF_LAUNCHER_PI: process.execPath };
  // A program that embeds Pi has its own process title, and cannot be run as `pi`.
  if (!["pi", "pi-rpc"].includes(process.title) || !existsSync(script)) return {};
  return { PIEWF_LAUNCHER_PI: realpathSync(script), PIEWF_LAUNCHER_NODE: process.execPath };
}

function sessionTools(pi: ExtensionAPI): SessionTools {
  const active = new Set(pi.getActiveTools());
  const known = pi.getAllTools().filter(({ name, exposure }) => exposure !== "hidden" && !WORKFLOW_TOOL.test(name));
  const enabled = known.filter(
    ({ name, exposure }) => active.has(name) || exposure === "codemode" || exposure === "deferred",
  );
  const names = (tools: ToolInfo[]) => tools.map(({ name }) => name);
  return {
    active: names(enabled),
    known: names(known),
    callable: names(enabled.filter((tool) => tool.exposure !== "model-only")),
  };
}

const MAX_LISTED = 5;
const STATE_PHRASES: Partial<Record<Summary["state"], string>> = {
  awaiting_input: "waits for an answer",
  budget_exhausted: "is out of budget",
  interrupted: "was interrupted",
  paused: "is paused",
  pausing: "is pausing",
  queued: "is queued",
  running: "is still running",
  stopped: "was stopped",
};

/** Resumes the session's interrupted runs on each connection, and lists other sessions' runs on the first. */
function handleWelcome(session: Session): void {
  session.on("session.welcome", ({ interrupted }) =>
    Promise.all(interrupted.map((runId) => resumeInterrupted(session, runId))),
  );
  const stop = session.on("session.welcome", ({ elsewhere }) => {
    stop();
    if (session.ctx.hasUI && elsewhere.length > 0) listOtherRuns(session, elsewhere);
  });
}

async function resumeInterrupted(session: Session, runId: string): Promise<void> {
  try {
    await session.call("resume", { runId, expectedState: "interrupted", wait: false, context: session.context() });
  } catch (error) {
    if (session.signal.aborted) return;
    session.ctx.ui.notify(plain(`Cannot resume the workflow run ${runId.slice(0, 8)}. ${messageOf(error)}`), "warning");
  }
}

function listOtherRuns(session: Session, runs: Summary[]): void {
  const shown = runs.toSorted(byAttention).slice(0, MAX_LISTED);
  const lines = shown.map(({ runId, workflowName, state, subagent }) => {
    const inTerminal = `piewfctl ${state === "completed" ? "wait" : "status"} ${runId.slice(0, 8)}`;
    const inPi = subagent ? "/subagents" : "/workflow"; // Outside the terminal UI, these only list runs.
    return `  ${oneLine(workflowName)} ${STATE_PHRASES[state] ?? state}: ${session.ctx.mode === "tui" ? inPi : inTerminal}`;
  });
  if (runs.length > shown.length) lines.push(`  and ${runs.length - shown.length} more: piewfctl list`);
  if (runs.some(({ state, sessionId }) => sessionId && !hasEnded(state)))
    lines.push("Their results go to their own sessions, which /resume opens.");
  session.ctx.ui.notify(["Workflow runs from other sessions of this project:", ...lines].join("\n"), "info");
  for (const { runId, state } of runs) {
    if (hasEnded(state)) session.call("session.acknowledge", { runId }).catch(() => {}); // It will be listed again.
  }
}
