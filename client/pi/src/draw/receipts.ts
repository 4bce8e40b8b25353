/** Leaves the last picture of each run in the conversation, unless its tool call has that. */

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

/** The session's own file is the memory, so neither a reload nor a reconnection gives a second one. */
function hasReceipt(session: Session, runId: string): boolean {
  return session.ctx.sessionManager
    .getEntries()
    .some(
      (entry) => entry.type === "custom" && entry.customType === RECEIPT && (entry.data as Tree).run.runId === runId,
    );
}
