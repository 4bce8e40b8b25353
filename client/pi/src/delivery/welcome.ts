/** What a session does on being greeted: it revives its interrupted runs, and mentions the project's other ones. */

import { messageOf } from "../daemon/errors.ts";
import { plain } from "../draw/text.ts";
import type { Summary } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";

const MENTIONS = 5;

export function welcome(session: Session): void {
  session.on("session.welcome", ({ interrupted }) => {
    for (const runId of interrupted) void revive(session, runId);
  });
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
  const shown = runs.toSorted((a, b) => Number(hasEnded(a.state)) - Number(hasEnded(b.state))).slice(0, MENTIONS);
  const lines = shown.map(({ runId, workflowName, state }) => {
    const how = state === "awaiting_input" ? "waits for an answer" : hasEnded(state) ? state : `is ${state}`;
    const command = state === "completed" ? "wait" : "status";
    return `  ${plain(workflowName)} ${how.replace("budget_exhausted", "out of budget")}: piewfctl ${command} ${runId.slice(0, 8)}`;
  });
  if (runs.length > shown.length) lines.push(`  and ${runs.length - shown.length} more: piewfctl list`);
  session.ctx.ui.notify(["Workflow runs from other sessions of this project:", ...lines].join("\n"), "info");
  for (const { runId, state } of runs) {
    if (hasEnded(state)) session.call("session.acknowledge", { runId }).catch(() => {}); // then it is mentioned again
  }
}
