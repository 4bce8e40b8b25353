/** The right moment for a dialog that comes unasked. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Component, TUI } from "@earendil-works/pi-tui";
import type { Session } from "../session.ts";
import { isScreen } from "./screen.ts";

const LULL_MS = 700;
const POLL_MS = 100;

/**
 * Waits for a pause in the person's typing, so that no sentence is cut in two. It also waits while a selector such as
 * `/model` is open, which Pi would close for good.
 */
export async function lull(session: Session, signal: AbortSignal): Promise<void> {
  const tui = terminalOf(session);
  let busyAt = performance.now();
  const stopListening = session.ctx.ui.onTerminalInput(() => {
    busyAt = performance.now();
    return undefined;
  });
  while (!signal.aborted && (performance.now() - busyAt < LULL_MS || !canBeCovered(tui))) await sleep(POLL_MS);
  stopListening();
}

type Focusing = TUI & { getFocusedComponent?(): Component | null };

function canBeCovered(tui: Focusing | undefined): boolean {
  const focused = tui?.getFocusedComponent?.();
  return !focused || "getText" in focused || isScreen(focused); // any editor has `getText`
}

/** Pi shows it only to what draws. */
function terminalOf({ ctx: { ui } }: Session): TUI | undefined {
  let found: TUI | undefined;
  ui.setWidget("workflow-lull", (tui) => {
    found = tui;
    return { render: () => [], invalidate() {} };
  });
  ui.setWidget("workflow-lull", undefined);
  return found;
}
