/** Handles the `/workflow` and `/subagents` commands. */

import { spawn } from "node:child_process";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../daemon/errors.ts";
import { plain, UNPAINTED } from "../draw/text.ts";
import type { Session } from "../session.ts";
import type { Command } from "../tools/declarations.ts";
import { listRuns, NOTHING_YET, showRunList, summaryLine } from "./run-list.ts";

const ALLOWED_ARGUMENTS = { workflow: " but `trajectory`", subagents: "" };

/** Runs a command: opens the list of runs, prints it outside the terminal UI, or opens the Trajectory page. */
export async function navigate(pi: ExtensionAPI, session: Session, command: Command, args: string): Promise<void> {
  const { ui, hasUI, mode } = session.ctx;
  const notify = (text: string, type: "info" | "warning" | "error") =>
    hasUI ? ui.notify(plain(text), type) : console.error(plain(text));
  try {
    if (command === "workflow" && args.trim() === "trajectory") notify(await openTrajectory(session), "info");
    else if (args.trim())
      notify(
        `/${command} takes no arguments${ALLOWED_ARGUMENTS[command]}. Enter it alone, and choose from there.`,
        "warning",
      );
    else if (mode === "tui") await showRunList(pi, session, command);
    else notify(await listing(session, command), "info");
  } catch (error) {
    if (!session.signal.aborted) notify(messageOf(error), "error");
  }
}

async function listing(session: Session, command: Command): Promise<string> {
  const runs = await listRuns(session, command);
  const look = { paint: UNPAINTED, now: Date.now(), live: false };
  return runs.map((run) => summaryLine(run, look.now, look, 100).trimEnd()).join("\n") || NOTHING_YET[command];
}

/** Has the daemon serve the Trajectory page, opens it if there is a desktop, and returns the text to show. */
async function openTrajectory(session: Session): Promise<string> {
  const [first] = await listRuns(session, "workflow");
  const { url } = await session.call("trajectory.open", { runId: first?.runId, context: session.context() });
  const { BROWSER, DISPLAY, WAYLAND_DISPLAY } = process.env;
  if (session.ctx.hasUI && (BROWSER || DISPLAY || WAYLAND_DISPLAY)) {
    spawn(BROWSER || "xdg-open", [url], { detached: true, stdio: "ignore" })
      .on("error", () => {}) // The address is shown in any case.
      .unref();
  }
  return `Trajectory: ${url}\nThe address lets one browser in. To turn the page off: piewfctl ui --stop`;
}
