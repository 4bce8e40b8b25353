/**
 * Decides whether a foreground run is stopped, paused or kept going when its tool call is aborted.
 *
 * Pi aborts a call in the same way for Esc as for quitting, and announces a quit only afterwards, behind any slower
 * extension. So a run is stopped only when the intent is certain, and paused when it is not.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { getKeybindings } from "@earendil-works/pi-tui";
import type { Summary } from "../protocol.ts";
import type { Session } from "../session.ts";

/** How long to wait before pausing a run. If Pi announces in this time that it is quitting, the run continues. */
const QUIT_GRACE_MS = 1000;

export type AbortEffect = "stopped" | "paused" | "kept";

export class AbortHandler {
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
