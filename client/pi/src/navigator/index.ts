/** `/workflow` and `/subagents`. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../daemon/errors.ts";
import { plain, UNPAINTED } from "../draw/text.ts";
import type { Command } from "../index.ts";
import type { Session } from "../session.ts";
import { listRuns, NOTHING_YET, picker, summaryLine } from "./picker.ts";
import { trajectory } from "./trajectory.ts";

const BUT = { workflow: " but `trajectory`", subagents: "" };

export async function navigate(pi: ExtensionAPI, session: Session, command: Command, args: string): Promise<void> {
  const { ui, hasUI, mode } = session.ctx;
  const tell = (text: string, type: "info" | "warning" | "error") =>
    hasUI ? ui.notify(plain(text), type) : console.error(plain(text));
  try {
    if (command === "workflow" && args.trim() === "trajectory") tell(await trajectory(session), "info");
    else if (args.trim())
      tell(`/${command} takes no arguments${BUT[command]}. Enter it alone, and choose from there.`, "warning");
    else if (mode === "tui") await picker(pi, session, command);
    else tell(await listing(session, command), "info");
  } catch (error) {
    if (!session.signal.aborted) tell(messageOf(error), "error");
  }
}

async function listing(session: Session, command: Command): Promise<string> {
  const runs = await listRuns(session, command);
  const look = { paint: UNPAINTED, now: Date.now(), live: false };
  return runs.map((run) => summaryLine(run, look.now, look, 100).trimEnd()).join("\n") || NOTHING_YET[command];
}
