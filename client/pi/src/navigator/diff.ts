/** Fetches a worktree's diff, and shows it in a pager. */

import { messageOf, WorkflowError } from "../daemon/errors.ts";
import { diffText, drawDiff } from "../draw/diff.ts";
import { byWidth, joined, oneLine } from "../draw/text.ts";
import type { Diff, Summary } from "../protocol.ts";
import type { Session } from "../session.ts";
import { openTextInEditor } from "./artifacts.ts";
import { showScreen } from "./screen.ts";
import { Viewport } from "./scrolling.ts";

/** Fetches a worktree's changes so far. If they cannot be had, a note says why, above the files' names if possible. */
export async function fetchDiff(session: Session, run: Summary, worktree: string): Promise<Diff> {
  const request = { runId: run.runId, node: `@${worktree}`, context: session.userContext(run) };
  try {
    return await session.call("diff", request);
  } catch (error) {
    const names = await session.call("diff", { ...request, stat: true }).catch(() => undefined);
    const why = error instanceof WorkflowError ? error.failure.message : messageOf(error);
    return { worktrees: names?.worktrees ?? [], notes: [why, ...(names?.notes ?? [])] };
  }
}

export async function showDiff(session: Session, title: string, diff: Diff, signal?: AbortSignal): Promise<void> {
  await showScreen(session, { signal }, ({ tui, theme, close, runAction }) => {
    const viewport = new Viewport();
    const draw = byWidth((width) => drawDiff(diff, theme, width));
    let fileStarts: number[] = [];
    return {
      title: () => joined([theme.bold(oneLine(title)), viewport.position && theme.fg("dim", viewport.position)], "  "),
      body(_, width, height) {
        fileStarts = draw(width).fileStarts;
        return viewport.view(draw(width).lines, height);
      },
      hints: () => ({ "↑↓": "scroll", "n/p": "next/previous file", "g/G": "start/end", e: "editor", esc: "back" }),
      press(key) {
        if (key === "cancel" || key === "left") close();
        else if (key === "editor") runAction(() => openTextInEditor({ session, tui }, "changes.diff", diffText(diff)));
        else if (key === "next") viewport.scrollTo(fileStarts.find((start) => start > viewport.first) ?? Infinity);
        else if (key === "previous") viewport.scrollTo(fileStarts.findLast((start) => start < viewport.first) ?? 0);
        else viewport.move(key);
      },
    };
  });
}
