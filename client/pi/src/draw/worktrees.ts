/** Describes a run's worktrees: what has become of each one's work, and how its last command ended. */

import type { LastCommand, Node, Tree, WorktreeSummary } from "../protocol.ts";
import { isGroup } from "./rows.ts";
import { clip, joined, oneLine, type Paint } from "./text.ts";

/** The operations that do not act on files themselves. */
const PASSIVE_KINDS = ["function", "land", "checkpoint", "ask", "wait"];

/** Whether the worktree has changes that are neither landed nor dropped. */
export function hasWork({ changed, landed, dropped }: WorktreeSummary): boolean {
  return changed && !landed && !dropped;
}

/** Lists the worktrees with work that a landing takes when it is given no names. */
export function toLand(worktrees: WorktreeSummary[] = []): WorktreeSummary[] {
  return worktrees.filter((each) => each.landable && each.changed);
}

/** Says why a landing with no names and no check holds a worktree back, if it does. The daemon has the same rule. */
export function whyHeldBack({ nodes }: Tree, { name, changed, lastCommand }: WorktreeSummary): string | undefined {
  if (!changed) return undefined;
  if (lastCommand && lastCommand.exitCode !== 0) return `its last command, \`${lastCommand.title}\`, failed`;
  const steps = stepsIn(nodes).filter(({ worktree, kind }) => worktree === name && !PASSIVE_KINDS.includes(kind));
  const last = steps.sort((a, b) => (a.startedAt ?? Number.MAX_VALUE) - (b.startedAt ?? Number.MAX_VALUE)).at(-1);
  return last && last.state !== "completed" ? `its last step, \`${last.title}\`, did not complete` : undefined;
}

/** Lists the operations that the program itself asked for. */
function stepsIn(nodes: Node[] = []): Node[] {
  return nodes.flatMap((node) => (isGroup(node) ? stepsIn(node.children) : node));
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
