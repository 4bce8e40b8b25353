/** Adds a receipt to the conversation when a run ends: its final card, unless its tool call shows that already. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";

const RECEIPT = "workflow-receipt";

export function keepReceipts(pi: ExtensionAPI, session: Session): void {
  session.on("session.progress", ({ tree }) => {
    const { runId, state } = tree.run;
    const isInItsCall = session.isAwaited(runId) || (tree.foreground && !session.isAbandoned(runId));
    if (!hasEnded(state) || isInItsCall) return;
    if (!hasReceipt(session, runId)) pi.appendEntry(RECEIPT, tree);
  });
}

/** Looks in the session's own entries, so that neither a reload nor a reconnection adds a second receipt. */
function hasReceipt(session: Session, runId: string): boolean {
  return session.ctx.sessionManager
    .getEntries()
    .some(
      (entry) => entry.type === "custom" && entry.customType === RECEIPT && (entry.data as Tree).run.runId === runId,
    );
}
