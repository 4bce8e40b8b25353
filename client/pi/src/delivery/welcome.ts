/** Handles `session.welcome`, the notification that the daemon sends on every connection. */

import { messageOf } from "../daemon/errors.ts";
import { byAttention } from "../draw/appearance.ts";
import { oneLine, plain } from "../draw/text.ts";
import type { Summary } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";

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
export function handleWelcome(session: Session): void {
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
  const lines = shown.map(({ runId, workflowName, state }) => {
    const command = `piewfctl ${state === "completed" ? "wait" : "status"} ${runId.slice(0, 8)}`;
    return `  ${oneLine(workflowName)} ${STATE_PHRASES[state] ?? state}: ${command}`;
  });
  if (runs.length > shown.length) lines.push(`  and ${runs.length - shown.length} more: piewfctl list`);
  if (runs.some(({ state, sessionId }) => sessionId && !hasEnded(state)))
    lines.push("Their results go to their own sessions, which /resume opens.");
  session.ctx.ui.notify(["Workflow runs from other sessions of this project:", ...lines].join("\n"), "info");
  for (const { runId, state } of runs) {
    if (hasEnded(state)) session.call("session.acknowledge", { runId }).catch(() => {}); // It will be listed again.
  }
}
