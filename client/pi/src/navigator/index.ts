/** Handles `/workflow` and `/subagents`, which list the session's runs, and then the project's others. */

import { spawn } from "node:child_process";
import { realpath } from "node:fs/promises";
import { visibleWidth } from "@earendil-works/pi-tui";
import { messageOf, WorkflowError } from "../daemon/errors.ts";
import { byAttention, type DrawOptions, isAtWork, mark, usageAt, word } from "../draw/appearance.ts";
import { WIDEST } from "../draw/card.ts";
import { count, dollars, duration } from "../draw/figures.ts";
import { joined, NO_COLOR, oneLine, pad, plain, spread } from "../draw/text.ts";
import type { Summary } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";
import type { Command } from "../tools/declarations.ts";
import type { Action } from "./action.ts";
import { showDashboard } from "./dashboard.ts";
import { editAliases } from "./editors.ts";
import { choose, confirm } from "./prompts.ts";
import { listRow, refreshOnChange, showScreen } from "./screen.ts";
import { Cursor } from "./scrolling.ts";

const ALLOWED_ARGUMENTS = { workflow: " but `trajectory`", subagents: "" };

/** Runs a command: opens the list of runs, prints it outside the terminal UI, or opens the Trajectory page. */
export async function navigate(session: Session, command: Command, args: string): Promise<void> {
  const { ui, hasUI, mode } = session.ctx;
  const notify = (text: string, type: "info" | "warning" | "error") =>
    hasUI ? ui.notify(plain(text), type) : console.error(plain(text));
  const usage = `/${command} takes no arguments${ALLOWED_ARGUMENTS[command]}. Enter it alone, and choose from there.`;
  try {
    if (command === "workflow" && args.trim() === "trajectory") notify(await openTrajectory(session), "info");
    else if (args.trim()) notify(usage, "warning");
    else if (mode === "tui") await showRunList(session, command);
    else {
      const runs = await listRuns(session, command);
      const look = { paint: NO_COLOR, now: Date.now(), live: false };
      const lines = runs.map((run) => summaryLine(run, session, look.now, look, 100).trimEnd());
      notify(lines.join("\n") || NOTHING_YET[command], "info");
    }
  } catch (error) {
    if (!session.signal.aborted) notify(messageOf(error), "error");
  }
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

const NOTHING_YET = {
  workflow: "No workflow has run in this project.",
  subagents: "No subagent has run in this project.",
};

/** How many of the project's ended runs are listed, beside the session's own. */
const RECENT_RUNS = 20;

/** Fetches workflows or, for `/subagents`, subagents: the session's, then those of other sessions and of terminals. */
async function listRuns(session: Session, command: Command): Promise<Summary[]> {
  const own = await session.call("list", { sessionId: session.id });
  const inFolder = await session.call("list", {
    cwd: await realpath(session.ctx.cwd),
    limit: own.length + RECENT_RUNS,
  });
  const others = inFolder.filter((run) => run.sessionId !== session.id);
  const runs = [...own.sort(byAttention), ...others.sort(byAttention)];
  return runs.filter((run) => Boolean(run.subagent) === (command === "subagents"));
}

/** Draws a run as one line. `at` is the time at which the summary was fetched. */
function summaryLine(run: Summary, session: Session, at: number, look: DrawOptions, width: number): string {
  const { costUsd, durationMs } = usageAt({ run, at }, look.now);
  const age = hasEnded(run.state) ? `${duration(look.now - run.updatedAt).split(" ")[0]} ago` : "";
  const figures = `${run.runId.slice(0, 8)}${dollars(costUsd).padStart(9)}${duration(durationMs).padStart(8)}${age.padStart(8)}`;
  const state = run.displayState ?? run.state;
  const right = joined([pad(word(state, look.paint), 13), width >= 70 && look.paint.fg("dim", figures)], "  ");
  const origin = run.sessionId !== session.id && look.paint.fg("dim", run.sessionId ? "other session" : "terminal");
  const title = spread(oneLine(run.workflowName), origin || "", width - visibleWidth(right) - 4);
  return spread(`${mark(state, look)} ${title}`, right, width);
}

async function showRunList(session: Session, command: Command): Promise<void> {
  let [runs, at] = [await listRuns(session, command), Date.now()];
  await showScreen(session, {}, (frame) => {
    const { theme } = frame;
    const cursor = new Cursor<Summary | Action>((item) => ("runId" in item ? item.runId : item.label));
    const layOut = () => {
      const ended = runs.filter((run) => run.sessionId === session.id && hasEnded(run.state));
      cursor.items = [
        ...runs,
        ...(command === "workflow" ? [{ label: "Model aliases…", run: () => editAliases(session) }] : []),
        ...(ended.length ? [{ label: "Delete ended runs…", run: () => deleteMany(session, ended) }] : []),
      ];
    };
    const open = async (first: string) => {
      for (let runId: string | undefined = first; runId; ) runId = await showDashboard(session, runId);
    };
    layOut();
    refreshOnChange(session, frame, undefined, async () => {
      [runs, at] = [await listRuns(session, command), Date.now()];
      layOut();
    });
    const heading = theme.bold(command === "workflow" ? "Workflows" : "Subagents");
    return {
      title: () => joined([heading, cursor.position && theme.fg("dim", cursor.position)], "  "),
      isMoving: () => runs.some((run) => isAtWork(run.state)),
      body: (look, width, height) => [
        ...(runs.length ? [] : [theme.fg("muted", `  ${NOTHING_YET[command]}`)]),
        ...cursor.view(height, (item, selected) =>
          listRow(selected, theme, Math.min(width, WIDEST), (room) =>
            "runId" in item ? summaryLine(item, session, at, look, room) : theme.fg("muted", item.label),
          ),
        ),
      ],
      hints: () => ({ "↑↓": "move", enter: "open", esc: "close" }),
      press(key) {
        const { item } = cursor;
        if (key === "cancel") frame.close();
        else if (key === "confirm" && item) frame.runAction(() => ("runId" in item ? open(item.runId) : item.run()));
        else cursor.move(key);
      },
    };
  });
}

/** Asks which of the ended runs to delete, deletes them, and reports those that the daemon kept. */
async function deleteMany(session: Session, ended: Summary[]): Promise<string | undefined> {
  const groups = Object.entries(Object.groupBy(ended, (run) => run.state));
  const options = groups.map(([state, runs]): [string, Summary[]] => [count(runs.length, `${state} run`), runs]);
  if (groups.length > 1) options.push([`All ${ended.length}`, ended]);
  const chosen = groups.length > 1 ? await choose(session, { title: "Delete which runs?", options }) : ended;
  const text =
    "These are this session's. Their results, transcripts, worktrees and branches are deleted too. A run that another needs, or whose work exists nowhere else, is kept.";
  if (!chosen || !(await confirm(session, `Delete ${count(chosen.length, "run")}?`, text, "Delete"))) return;

  const kept: string[] = [];
  // Delete the newest first, so that a retry is deleted before the run that it depends on.
  for (const { runId, workflowName } of chosen.toSorted((a, b) => b.createdAt - a.createdAt)) {
    await session.call("delete", { runId, context: session.context() }).catch((error) => {
      const reason = error instanceof WorkflowError ? error.failure.message : messageOf(error);
      kept.push(`${oneLine(workflowName)} (${runId.slice(0, 8)})\n${reason}`);
    });
  }
  const deleted = `Deleted ${count(chosen.length - kept.length, "run")}`;
  if (!kept.length) return `${deleted}.`;
  const title = `${deleted}, and kept ${kept.length}`;
  await choose(session, { title, text: kept.join("\n\n"), options: [["Close", true]] });
}
