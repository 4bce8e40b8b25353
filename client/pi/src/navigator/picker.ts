/** The first screen: the session's runs, those that need a person first. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { messageOf, WorkflowError } from "../daemon/errors.ts";
import { WIDEST } from "../draw/card.ts";
import { count, dollars, duration } from "../draw/figures.ts";
import { byAttention, isAtWork, type Look, mark, usageAt, word } from "../draw/look.ts";
import { joined, oneLine, pad, spread } from "../draw/text.ts";
import type { Command } from "../index.ts";
import type { Summary } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";
import type { Action } from "./actions.ts";
import { editAliases } from "./aliases.ts";
import { dashboard } from "./dashboard.ts";
import { choose, confirm } from "./prompts.ts";
import { keepFresh } from "./refresh.ts";
import { pointed, show } from "./screen.ts";
import { Cursor } from "./scrolling.ts";

export const NOTHING_YET = {
  workflow: "No workflow has run in this session.",
  subagents: "No subagent has run in this session.",
};

export async function listRuns(session: Session, command: Command): Promise<Summary[]> {
  const runs = await session.call("list", { sessionId: session.id });
  return runs.filter((run) => Boolean(run.subagent) === (command === "subagents")).sort(byAttention);
}

/** `at` is when the summary was true. */
export function summaryLine(run: Summary, at: number, look: Look, width: number): string {
  const { costUsd, durationMs } = usageAt({ run, at }, look.now);
  const age = hasEnded(run.state) ? `${duration(look.now - run.updatedAt).split(" ")[0]} ago` : "";
  const figures = `${run.runId.slice(0, 8)}${dollars(costUsd).padStart(9)}${duration(durationMs).padStart(8)}${age.padStart(8)}`;
  const right = joined([pad(word(run.state, look.paint), 13), width >= 70 && look.paint.fg("dim", figures)], "  ");
  return spread(`${mark(run.state, look)} ${oneLine(run.workflowName)}`, right, width);
}

export async function picker(pi: ExtensionAPI, session: Session, command: Command): Promise<void> {
  let [runs, at] = [await listRuns(session, command), Date.now()];
  await show(session, (frame) => {
    const { theme } = frame;
    const cursor = new Cursor<Summary | Action>((item) => ("runId" in item ? item.runId : item.label));
    const layOut = () => {
      const ended = runs.filter((run) => hasEnded(run.state));
      cursor.items = [
        ...runs,
        ...(command === "workflow" ? [{ label: "Model aliases…", run: () => editAliases(session) }] : []),
        ...(ended.length ? [{ label: "Delete ended runs…", run: () => deleteMany(session, ended) }] : []),
      ];
    };
    const open = async (first: string) => {
      for (let runId: string | undefined = first; runId; ) runId = await dashboard(pi, session, runId);
    };
    layOut();
    keepFresh(
      session,
      frame,
      () => true,
      async () => {
        [runs, at] = [await listRuns(session, command), Date.now()];
        layOut();
      },
    );
    return {
      title: () =>
        joined(
          [
            theme.bold(command === "workflow" ? "Workflows" : "Subagents"),
            cursor.place && theme.fg("dim", cursor.place),
          ],
          "  ",
        ),
      isMoving: () => runs.some((run) => isAtWork(run.state)),
      body: (look, width, height) => [
        ...(runs.length ? [] : [theme.fg("muted", `  ${NOTHING_YET[command]}`)]),
        ...cursor.view(height, (item, selected) =>
          pointed(selected, theme, Math.min(width, WIDEST), (room) =>
            "runId" in item ? summaryLine(item, at, look, room) : theme.fg("muted", item.label),
          ),
        ),
      ],
      hints: () => [
        ["↑↓", "move"],
        ["enter", "open"],
        ["esc", "close"],
      ],
      press(key) {
        const { item } = cursor;
        if (key === "cancel") frame.close();
        else if (key === "confirm" && item) frame.attempt(() => ("runId" in item ? open(item.runId) : item.run()));
        else cursor.move(key);
      },
    };
  });
}

async function deleteMany(session: Session, ended: Summary[]): Promise<string | undefined> {
  const groups = Object.entries(Object.groupBy(ended, (run) => run.state));
  const options = groups.map(([state, runs]): [string, Summary[]] => [count(runs.length, `${state} run`), runs]);
  if (groups.length > 1) options.push([`All ${ended.length}`, ended]);
  const doomed = groups.length > 1 ? await choose(session, { title: "Delete which runs?", options }) : ended;
  const text =
    "Their results, transcripts, worktrees and branches go with them. A run that another needs, or whose work exists nowhere else, is kept.";
  if (!doomed || !(await confirm(session, `Delete ${count(doomed.length, "run")}?`, text, "Delete"))) return;

  const kept: string[] = [];
  // Newest first, so that a retry goes before the run that it needs.
  for (const { runId, workflowName } of doomed.toSorted((a, b) => b.createdAt - a.createdAt)) {
    await session.call("delete", { runId, context: session.context() }).catch((error) => {
      const reason = error instanceof WorkflowError ? error.failure.message : messageOf(error);
      kept.push(`${oneLine(workflowName)} (${runId.slice(0, 8)})\n${reason}`);
    });
  }
  const deleted = `Deleted ${count(doomed.length - kept.length, "run")}`;
  if (!kept.length) return `${deleted}.`;
  await choose(session, {
    title: `${deleted}, and kept ${kept.length}`,
    text: kept.join("\n\n"),
    options: [["Close", true]],
  });
}
