/** Keeps a screen's picture fresh. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Session } from "../session.ts";
import type { Frame } from "./screen.ts";

const LEAST_REST_MS = 200;

/**
 * Calls `load` whenever a run that is `wanted` changes, until the screen closes. Loads never overlap, and the slower
 * they are the longer the rest between them, so that watching a huge run does not slow it.
 */
export function keepFresh(
  session: Session,
  frame: Pick<Frame<unknown>, "signal" | "tui" | "complain">,
  wanted: (runId: string) => boolean,
  load: () => Promise<void>,
): void {
  let [stale, loading] = [false, false];
  /** The screen says so itself, and the next daemon's welcome brings a new picture. */
  const isLost = () => session.lostAt !== undefined;

  async function refresh(): Promise<void> {
    stale = true;
    if (loading) return;
    loading = true;
    while (stale && !frame.signal.aborted && !isLost()) {
      stale = false;
      const began = performance.now();
      await load().catch((error) => isLost() || frame.complain(error));
      frame.tui.requestRender();
      await sleep(Math.max(LEAST_REST_MS, 4 * Math.min(performance.now() - began, 1000)), undefined, { ref: false });
    }
    loading = false;
  }

  const listeners = [
    session.on("session.welcome", refresh),
    session.on("session.progress", ({ tree }) => wanted(tree.run.runId) && refresh()),
    session.on("session.deleted", ({ runId }) => wanted(runId) && refresh()),
  ];
  for (const stop of listeners) frame.signal.addEventListener("abort", stop);
  void refresh(); // for what changed while the screen opened
}
