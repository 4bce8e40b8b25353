/** The tool calls that wait for their runs. */

import type { News, RunResult, Summary, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { unless } from "../signals.ts";
import type { Aborts, Fate } from "./aborts.ts";
import type { Inbox } from "./inbox.ts";

export type Ending =
  | { kind: "rested"; result: RunResult }
  | { kind: "asked"; news: News }
  | { kind: "detached" }
  | { kind: "aborted"; fate: Fate };

export class Foreground {
  readonly #session: Session;
  readonly #inbox: Inbox;
  readonly #aborts: Aborts;
  readonly #awaited = new Map<string, (ending: Ending) => void>();
  /** Whether each run was in the foreground when last heard of. */
  readonly #modes = new Map<string, boolean>();
  /** Runs that were first heard of while a call was starting one. Their progress comes before that call's answer. */
  readonly #presumed = new Set<string>();
  readonly #abandoned = new Set<string>();
  #calls = 0;

  constructor(session: Session, inbox: Inbox, aborts: Aborts) {
    this.#session = session;
    this.#inbox = inbox;
    this.#aborts = aborts;
    session.on("session.progress", ({ tree: { run, foreground } }) => {
      const was = this.#modes.get(run.runId);
      this.#modes.set(run.runId, foreground);
      if (was && !foreground) this.#release(run.runId);
      if (was === undefined && foreground && this.#calls > 0) this.#presumed.add(run.runId);
    });
  }

  isAwaited(runId: string): boolean {
    return this.#awaited.has(runId) || this.#presumed.has(runId);
  }

  isAbandoned(runId: string): boolean {
    return this.#abandoned.has(runId);
  }

  /** For the whole of a tool call that may start a run. */
  async during<T>(signal: AbortSignal, call: () => Promise<T>): Promise<T> {
    const stopWatching = this.#aborts.watch(signal);
    this.#calls++;
    try {
      return await call();
    } finally {
      stopWatching();
      if (--this.#calls === 0) this.#presumed.clear();
    }
  }

  async moveToBackground(runId: string): Promise<void> {
    await this.#detach(runId);
    this.#release(runId);
  }

  async wait(run: Summary, signal: AbortSignal, onTree: (tree: Tree) => void): Promise<Ending> {
    const { runId } = run;
    const { promise, resolve: end, reject } = Promise.withResolvers<Ending>();
    const over = new AbortController();
    this.#awaited.set(runId, end);
    this.#abandoned.delete(runId);
    const stopListening = this.#session.on("session.progress", ({ tree }) => {
      if (tree.run.runId === runId) onTree(tree);
    });
    this.#rest(runId, over.signal).then((result) => end({ kind: "rested", result }), reject);
    void this.#inbox.claimQuestion(runId, over.signal).then((news) => end({ kind: "asked", news }));
    try {
      const ending = await unless(signal, promise);
      if (ending.kind === "asked") await this.#detach(runId);
      return ending;
    } catch (error) {
      this.#abandoned.add(runId);
      if (!signal.aborted) throw error;
      return { kind: "aborted", fate: this.#aborts.apply(signal, run) };
    } finally {
      over.abort();
      stopListening();
      this.#release(runId);
    }
  }

  /** A daemon that has lost the run's environment asks for it again in its welcome. */
  async #rest(runId: string, signal: AbortSignal): Promise<RunResult> {
    const result = await this.#session.call("wait", { runId }, signal);
    if (result.state !== "interrupted") return result;
    const resume = { runId, expectedState: result.state, wait: false, context: this.#session.context() };
    await this.#session.call("resume", resume, signal).catch(() => {}); // the welcome's came first, or it is refused
    return this.#session.call("wait", { runId }, signal);
  }

  #release(runId: string): void {
    this.#awaited.get(runId)?.({ kind: "detached" });
    this.#awaited.delete(runId);
    this.#presumed.delete(runId);
  }

  async #detach(runId: string): Promise<void> {
    await this.#session.call("session.detach", { runId, context: this.#session.context() });
  }
}
