/** Tracks the tool calls that wait for their runs, which are called foreground runs, and handles their aborts. */

import { setTimeout as sleep } from "node:timers/promises";
import { getKeybindings } from "@earendil-works/pi-tui";
import { abortable } from "../abortable.ts";
import type { RunNotice, RunResult, Summary, Tree } from "../protocol.ts";
import type { ForegroundRuns, Session } from "../session.ts";
import type { Inbox } from "./inbox.ts";
import type { AbortEffect } from "./model-messages.ts";

/** Why a wait ended: the run became inactive, asked a question or moved to the background, or the call was aborted. */
export type WaitResult =
  | { kind: "inactive"; result: RunResult }
  | { kind: "asked"; notice: RunNotice }
  | { kind: "detached" }
  | { kind: "aborted"; effect: AbortEffect };

export class ForegroundCalls implements ForegroundRuns {
  readonly aborts: AbortHandler;
  readonly #session: Session;
  readonly #inbox: Inbox;
  readonly #waiters = new Map<string, (waited: WaitResult) => void>();
  /** Whether each run was in the foreground in its latest progress notification. */
  readonly #wasForeground = new Map<string, boolean>();
  /** Runs first seen while a call was starting one. A run's progress can arrive before the response with its ID. */
  readonly #starting = new Set<string>();
  readonly #abandoned = new Set<string>();
  #activeCalls = 0;

  constructor(session: Session, inbox: Inbox) {
    this.#session = session;
    this.#inbox = inbox;
    this.aborts = new AbortHandler(session);
    session.on("session.progress", ({ tree: { run, foreground } }) => {
      const was = this.#wasForeground.get(run.runId);
      this.#wasForeground.set(run.runId, foreground);
      if (was && !foreground) this.#release(run.runId);
      if (was === undefined && foreground && this.#activeCalls > 0) this.#starting.add(run.runId);
    });
  }

  isAwaited(runId: string): boolean {
    return this.#waiters.has(runId) || this.#starting.has(runId);
  }

  isAbandoned(runId: string): boolean {
    return this.#abandoned.has(runId);
  }

  /** Runs a tool call that may start a run, and watches it for an abort. */
  async track<T>(signal: AbortSignal, call: () => Promise<T>): Promise<T> {
    const stopWatching = this.aborts.watch(signal);
    this.#activeCalls++;
    try {
      return await call();
    } finally {
      stopWatching();
      if (--this.#activeCalls === 0) this.#starting.clear();
    }
  }

  async moveToBackground(runId: string): Promise<void> {
    await this.#detach(runId);
    this.#release(runId);
  }

  /** Waits for a run, passing each update to `onTree`. A run that asks a question moves to the background. */
  async wait(run: Summary, signal: AbortSignal, onTree: (tree: Tree) => void): Promise<WaitResult> {
    const { runId } = run;
    const { promise, resolve: end, reject } = Promise.withResolvers<WaitResult>();
    const finished = new AbortController();
    this.#waiters.set(runId, end);
    this.#abandoned.delete(runId);
    this.#session.on("session.progress", ({ tree }) => tree.run.runId === runId && onTree(tree), finished.signal);
    this.#waitUntilInactive(runId, finished.signal).then((result) => end({ kind: "inactive", result }), reject);
    void this.#inbox.claimQuestion(runId, finished.signal).then((notice) => end({ kind: "asked", notice }));
    try {
      const waited = await abortable(signal, promise);
      if (waited.kind === "asked") await this.#detach(runId);
      return waited;
    } catch (error) {
      this.#abandoned.add(runId);
      if (!signal.aborted) throw error;
      return { kind: "aborted", effect: this.aborts.apply(signal, run) };
    } finally {
      finished.abort();
      this.#release(runId);
    }
  }

  /** Waits for the run's result. A run that a daemon restart interrupted is resumed with this Pi's environment. */
  async #waitUntilInactive(runId: string, signal: AbortSignal): Promise<RunResult> {
    const result = await this.#session.call("wait", { runId }, signal);
    if (result.state !== "interrupted") return result;
    const resume = { runId, expectedState: result.state, wait: false, context: this.#session.context() };
    await this.#session.call("resume", resume, signal).catch(() => {}); // It may have been resumed already.
    return this.#session.call("wait", { runId }, signal);
  }

  #release(runId: string): void {
    this.#waiters.get(runId)?.({ kind: "detached" });
    this.#waiters.delete(runId);
    this.#starting.delete(runId);
  }

  async #detach(runId: string): Promise<void> {
    await this.#session.call("session.detach", { runId, context: this.#session.context() });
  }
}

/** How long to wait before pausing a run. If Pi announces in this time that it is quitting, the run continues. */
const QUIT_GRACE_MS = 1000;

/**
 * Decides whether a foreground run is stopped, paused or kept going when its tool call is aborted.
 *
 * Pi aborts a call in the same way for Esc as for quitting, and announces a quit only afterwards, behind any slower
 * extension. So a run is stopped only when the intent is certain, and paused when it is not.
 */
class AbortHandler {
  readonly #session: Session;
  readonly #effects = new WeakMap<AbortSignal, AbortEffect>();
  #isEscapePressed = false;
  #isSwitchingSession = false;
  #settled = Promise.withResolvers<void>();

  constructor(session: Session) {
    this.#session = session;
  }

  /** Records that Pi is about to switch to another session. */
  sessionSwitching(): void {
    this.#isSwitchingSession = true;
  }

  /** Records that Pi has finished responding. */
  agentSettled(): void {
    this.#settled.resolve();
    this.#settled = Promise.withResolvers();
  }

  /** Watches a call, to classify an abort at the moment it happens. Returns a function that stops watching. */
  watch(signal: AbortSignal): () => void {
    const { ctx } = this.#session;
    this.#isSwitchingSession = false; // Another extension cancelled any earlier switch.
    const onAbort = () => this.#session.guard(() => this.#effects.set(signal, this.#chooseEffect()));
    signal.addEventListener("abort", onAbort);
    const stopListening = ctx.mode === "tui" ? ctx.ui.onTerminalInput((key) => void this.#onKey(key)) : undefined;
    return () => {
      signal.removeEventListener("abort", onAbort);
      stopListening?.();
    };
  }

  /** Stops or pauses the run of an aborted call, without waiting for the daemon. Returns the effect it chose. */
  apply(signal: AbortSignal, { runId, subagent }: Summary): AbortEffect {
    const session = this.#session;
    const effect = this.#effects.get(signal) ?? "paused";
    if (effect === "paused" && subagent) return "kept"; // A pause would let its only agent finish anyway.
    if (effect === "stopped") session.guard(() => session.call("stop", { runId, context: session.context() }));
    if (effect === "paused") this.#pauseUnlessQuitting(runId).catch(() => {}); // Pi quit or the run ended.
    return effect;
  }

  /** Flags Esc until the next microtask. Pi acts on a key synchronously, so an abort by Esc sees the flag. */
  #onKey(key: string): void {
    this.#isEscapePressed = getKeybindings().matches(key, "app.interrupt");
    queueMicrotask(() => {
      this.#isEscapePressed = false;
    });
  }

  #chooseEffect(): AbortEffect {
    const { signal, mode } = this.#session.ctx;
    const isOnlyCallAborted = !signal?.aborted; // For example, a script in codemode cancelled it.
    if (this.#isEscapePressed || isOnlyCallAborted) return "stopped";
    return this.#isSwitchingSession || mode === "tui" ? "kept" : "paused"; // In a terminal, only Esc means to stop.
  }

  async #pauseUnlessQuitting(runId: string): Promise<void> {
    const session = this.#session;
    if (!session.ctx.isIdle()) await this.#settled.promise;
    await sleep(QUIT_GRACE_MS, undefined, { signal: session.signal, ref: false });
    await session.call("pause", { runId, context: session.context() });
  }
}
