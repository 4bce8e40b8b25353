/** Tracks the tool calls that wait for their runs, which are called foreground runs. */

import { abortable } from "../abortable.ts";
import type { News, RunResult, Summary, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import type { AbortEffect, AbortHandler } from "./aborts.ts";
import type { Inbox } from "./inbox.ts";

/** Why a wait ended: the run became inactive, asked a question or moved to the background, or the call was aborted. */
export type WaitResult =
  | { kind: "inactive"; result: RunResult }
  | { kind: "asked"; news: News }
  | { kind: "detached" }
  | { kind: "aborted"; effect: AbortEffect };

export class ForegroundCalls {
  readonly #session: Session;
  readonly #inbox: Inbox;
  readonly #aborts: AbortHandler;
  readonly #waiters = new Map<string, (waited: WaitResult) => void>();
  /** Whether each run was in the foreground in its latest progress notification. */
  readonly #wasForeground = new Map<string, boolean>();
  /** Runs first seen while a call was starting one. A run's progress can arrive before the response with its ID. */
  readonly #starting = new Set<string>();
  readonly #abandoned = new Set<string>();
  #activeCalls = 0;

  constructor(session: Session, inbox: Inbox, aborts: AbortHandler) {
    this.#session = session;
    this.#inbox = inbox;
    this.#aborts = aborts;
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
    const stopWatching = this.#aborts.watch(signal);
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
    void this.#inbox.claimQuestion(runId, finished.signal).then((news) => end({ kind: "asked", news }));
    try {
      const waited = await abortable(signal, promise);
      if (waited.kind === "asked") await this.#detach(runId);
      return waited;
    } catch (error) {
      this.#abandoned.add(runId);
      if (!signal.aborted) throw error;
      return { kind: "aborted", effect: this.#aborts.apply(signal, run) };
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
