/**
 * What becomes of a foreground run whose tool call is aborted.
 *
 * Pi aborts a call in the same way for Esc as for quitting, and says that it quits only afterwards, behind any slower
 * extension. So a run is stopped only on a sure sign, and paused where there is doubt.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { getKeybindings } from "@earendil-works/pi-tui";
import type { Summary } from "../protocol.ts";
import type { Session } from "../session.ts";

/** How long Pi has to say that it quits, which spares the run its pause. */
const QUITTING_MS = 1000;

export type Fate = "stopped" | "paused" | "kept";

export class Aborts {
  readonly #session: Session;
  readonly #fates = new WeakMap<AbortSignal, Fate>();
  #isEscaping = false;
  #isLeaving = false;
  #settled = Promise.withResolvers<void>();

  constructor(session: Session) {
    this.#session = session;
  }

  /** Pi is about to show another session. */
  leaving(): void {
    this.#isLeaving = true;
  }

  /** Pi has finished responding. */
  settled(): void {
    this.#settled.resolve();
    this.#settled = Promise.withResolvers();
  }

  /** The signs last only for the moment of the abort, so a call is watched from its start. Gives what ends that. */
  watch(signal: AbortSignal): () => void {
    const { ctx } = this.#session;
    this.#isLeaving = false; // another extension called it off
    const judge = () => this.#session.guard(() => this.#fates.set(signal, this.#judge()));
    signal.addEventListener("abort", judge);
    const stopListening = ctx.mode === "tui" ? ctx.ui.onTerminalInput((key) => void this.#pressed(key)) : undefined;
    return () => {
      signal.removeEventListener("abort", judge);
      stopListening?.();
    };
  }

  /** Sets about what the abort means for the run, and says which that is. */
  apply(signal: AbortSignal, { runId, subagent }: Summary): Fate {
    const session = this.#session;
    const fate = this.#fates.get(signal) ?? "paused";
    if (fate === "paused" && subagent) return "kept"; // a pause lets what is in flight finish, which is all of it
    if (fate === "stopped") session.guard(() => session.call("stop", { runId, context: session.context() }));
    if (fate === "paused") this.#pauseUnlessQuitting(runId).catch(() => {}); // Pi quit, or the run ended
    return fate;
  }

  /** Pi acts on a key before any promise settles. */
  #pressed(key: string): void {
    this.#isEscaping = getKeybindings().matches(key, "app.interrupt");
    queueMicrotask(() => {
      this.#isEscaping = false;
    });
  }

  #judge(): Fate {
    const { signal, mode } = this.#session.ctx;
    const isCallAlone = !signal?.aborted; // as when a script in codemode gives it up
    if (this.#isEscaping || isCallAlone) return "stopped";
    return this.#isLeaving || mode === "tui" ? "kept" : "paused"; // in a terminal, a person who meant it pressed Esc
  }

  async #pauseUnlessQuitting(runId: string): Promise<void> {
    const session = this.#session;
    if (!session.ctx.isIdle()) await this.#settled.promise;
    await sleep(QUITTING_MS, undefined, { signal: session.signal, ref: false });
    await session.call("pause", { runId, context: session.context() });
  }
}
