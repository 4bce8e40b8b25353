/** Describes a run's worktrees: what has become of each one's work, and how its last command ended. */

import type { LastCommand, WorktreeSummary } from "../protocol.ts";
import { clip, joined, oneLine, type Paint } from "./text.ts";

/** Whether the worktree has changes that are neither landed nor dropped. */
export function hasWork({ changed, landed, dropped }: WorktreeSummary): boolean {
  return changed && !landed && !dropped;
}

/** Lists the worktrees with work that a landing takes when it is given no names. */
export function toLand(worktrees: WorktreeSummary[] = []): WorktreeSummary[] {
  return worktrees.filter((each) => each.landable && each.changed);
}

/** Names a worktree's state for a row. Its `text` says more. */
export function worktreeState({ changed, landed, dropped }: WorktreeSummary): string {
  const unchecked = landed?.check ? "" : ", unchecked";
  if (landed?.pullRequest) return `in a pull request${unchecked}: ${landed.pullRequest}`;
  if (landed?.commit) return `landed on ${landed.onto} as ${landed.commit.slice(0, 8)}${unchecked}`;
  if (landed) return `already on ${landed.onto}`;
  if (!changed) return "unchanged";
  return dropped ? "dropped" : "changed";
}

function drawLastCommand({ title, exitCode, isStale }: LastCommand, paint: Paint): string {
  const ending = exitCode === 0 ? "passed" : exitCode === null ? "did not finish" : `exit ${exitCode}`;
  const colour = exitCode !== 0 ? "error" : isStale ? "warning" : "success";
  const verdict = paint.fg(colour, ending + (isStale ? ", edited since" : ""));
  return `${verdict} ${paint.fg("muted", `$ ${oneLine(title)}`)}`;
}

export function worktreeLine(worktree: WorktreeSummary, paint: Paint, width: number): string {
  const { name, landed, lastCommand } = worktree;
  const isOpen = hasWork(worktree);
  const parts = [
    paint.fg("muted", "@") + clip(oneLine(name), Math.floor(width / 3)),
    paint.fg(landed ? "success" : isOpen ? "accent" : "dim", oneLine(worktreeState(worktree))),
    isOpen && lastCommand && drawLastCommand(lastCommand, paint),
  ];
  return clip(joined(parts, "  "), width);
}
