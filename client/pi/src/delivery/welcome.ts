/** What a session does on being greeted: it revives its interrupted runs, and mentions the project's other ones. */

import { messageOf } from "../daemon/errors.ts";
import { byAttention } from "../draw/look.ts";
import { oneLine, plain } from "../draw/text.ts";
import type { Summary } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";

const MENTIONS = 5;
const WORDS: Partial<Record<Summary["state"], string>> = {
  awaiting_input: "waits for an answer",
  budget_exhausted: "is out of budget",
  interrupted: "was interrupted",
  paused: "is paused",
  pausing: "is pausing",
  queued: "is queued",
  running: "is still running",
  stopped: "was stopped",
};

export function welcome(session: Session): void {
  session.on("session.welcome", ({ interrupted }) => Promise.all(interrupted.map((runId) => revive(session, runId))));
  const stop = session.on("session.welcome", ({ elsewhere }) => {
    stop();
    if (session.ctx.hasUI && elsewhere.length > 0) mention(session, elsewhere);
  });
}

async function revive(session: Session, runId: string): Promise<void> {
  try {
    await session.call("resume", { runId, expectedState: "interrupted", wait: false, context: session.context() });
  } catch (error) {
    if (session.signal.aborted) return;
    session.ctx.ui.notify(plain(`Cannot resume the workflow run ${runId.slice(0, 8)}. ${messageOf(error)}`), "warning");
  }
}

function mention(session: Session, runs: Summary[]): void {
  const shown = runs.toSorted(byAttention).slice(0, MENTIONS);
  const lines = shown.map(({ runId, workflowName, state }) => {
    const command = `piewfctl ${state === "completed" ? "wait" : "status"} ${runId.slice(0, 8)}`;
    return `  ${oneLine(workflowName)} ${WORDS[state] ?? state}: ${command}`;
  });
  if (runs.length > shown.length) lines.push(`  and ${runs.length - shown.length} more: piewfctl list`);
  if (runs.some(({ state, sessionId }) => sessionId && !hasEnded(state)))
    lines.push("Their results go to their own sessions, which /resume opens.");
  session.ctx.ui.notify(["Workflow runs from other sessions of this project:", ...lines].join("\n"), "info");
  for (const { runId, state } of runs) {
    if (hasEnded(state)) session.call("session.acknowledge", { runId }).catch(() => {}); // then it is mentioned again
  }
}
