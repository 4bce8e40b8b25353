/** Draws a run as a card of a few lines, for the widget, a tool call or the entry that an ended run leaves. */

import { describe } from "../daemon/errors.ts";
import type { Blocker, Failure, Node, Summary, Tree, WorktreeSummary } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { byAttention, type DrawOptions, isAtWork, usageAt } from "./appearance.ts";
import { budgetRows, cacheRow } from "./figures.ts";
import { count, progress, whole } from "./formats.mjs";
import { displayState, flatten, isContainer, isFailedOrStalled, isGroup, nodeLine, type Row, runLine } from "./rows.ts";
import { clip, oneLine, wrapped } from "./text.ts";
import { toLand, worktreeLine } from "./worktrees.ts";

/** The widest card. In a wider one it is hard to follow a row to its figures. */
export const WIDEST = 120;
const CAUSE_HEIGHT = 3;

/** Draws one run in at most `height` lines, however large it is. */
export function card(
  given: Tree,
  look: DrawOptions,
  columns: number,
  height: number,
  { showsCause = true } = {},
): string[] {
  const tree = { ...given, nodes: withoutCause(given.nodes, given.run.error) };
  const width = Math.min(columns, WIDEST);
  const { paint } = look;
  const { run } = tree;
  const command = run.subagent ? "/subagents" : "/workflow";
  const agent = run.subagent && flatten(tree.nodes).find((row) => row.node.kind === "agent");
  const head = agent ? nodeLine({ ...agent, guide: "" }, look, width) : runLine(tree, look, width);
  const notes = [
    ...(tree.waitingOn ?? []).map((blocker) => {
      const words = clip(blockerText(blocker), width - command.length - 4);
      return `${paint.fg("warning", words)}  ${paint.fg("dim", command)}`;
    }),
    ...wrapped(showsCause ? cause(run) : "", width - 2)
      .filter(Boolean)
      .slice(0, CAUSE_HEIGHT)
      .map((line) => paint.fg("error", line)),
    ...notableWorktrees(tree).map((worktree) =>
      worktree.landed
        ? worktreeLine(worktree, paint, width - 2)
        : `${worktreeLine(worktree, paint, width - command.length - 4)}  ${paint.fg("dim", command)}`,
    ),
    ...budgetRows(tree, usageAt(tree, look.now), paint),
    ...(run.usage.cache ? [paint.fg("muted", cacheRow(run.usage))] : []),
    ...(tree.logs ?? []).map((log) => paint.fg("muted", oneLine(log))),
  ].slice(0, Math.floor(height / 2));
  const body = agent ? [] : outline(tree, look, width, height - 1 - notes.length);
  return [head, ...body, ...notes.map((note) => clip(`  ${note}`, width))];
}

/** Lists an ended run's worktrees that wait to land, and those that have. A landing's others are not its concern. */
function notableWorktrees({ run, lands, worktrees = [] }: Tree): WorktreeSummary[] {
  if (!hasEnded(run.state)) return [];
  return [...(lands ? [] : toLand(worktrees)), ...worktrees.filter(({ landed }) => landed)];
}

/** Draws several runs in at most `height` lines. Those that need a person come first. */
export function cards(trees: Tree[], look: DrawOptions, width: number, height: number): string[] {
  const shown = trees
    .toSorted((a, b) => byAttention(a.run, b.run))
    .slice(0, trees.length > height ? height - 1 : height);
  const rest = trees.length - shown.length;
  const foot = rest ? [clip(look.paint.fg("dim", `… ${count(rest, "more run")}`), width)] : [];
  const lines: string[] = [];
  for (const [index, tree] of shown.entries()) {
    const later = shown.slice(index + 1);
    const subagents = later.filter((each) => each.run.subagent).length; // each needs exactly one line
    const room = height - foot.length - lines.length - subagents;
    lines.push(...card(tree, look, width, Math.ceil(room / (later.length - subagents + 1))));
  }
  return [...lines, ...foot];
}

/** Returns the first line of a failed run's error. The rest is detail and advice, which the navigator shows. */
export function cause({ state, error }: Pick<Summary, "state" | "error">): string {
  return state === "failed" && error ? oneLine(describe(error).trim().split("\n", 1).join()) : "";
}

/** Removes the run's own error from the node that caused it, so that the card shows it only once. */
function withoutCause(nodes: Node[], error: Failure | undefined): Node[] {
  if (!error) return nodes;
  const isCause = ({ code, message }: Failure) =>
    code === error.code && error.message.includes(message.split("\n", 1).join());
  return nodes.map((node) => ({
    ...node,
    error: node.error && isCause(node.error) ? undefined : node.error,
    children: node.children && withoutCause(node.children, error),
  }));
}

/** Describes what a run waits on, without the `piewfctl` commands, which a person in Pi does not need. */
export function blockerText({ kind, name, prompt, message }: Blocker): string {
  const words: Record<string, string> = {
    proposal: "A larger budget waits for your approval",
    budget: "The budget is used up. Raise it to go on",
    pause: "Paused until you resume it",
    environment: "Interrupted. Resume it to go on",
  };
  // A graph's gate follows its question with the last reply.
  return oneLine(prompt === undefined ? (words[kind] ?? message) : `${name}: ${prompt.trim().split("\n\n", 1)}`);
}

/** Draws the tree, or as much of it as fits with a count of the rest. */
function outline(tree: Tree, look: DrawOptions, width: number, height: number): string[] {
  if (height < 1) return [];
  const all = flatten(tree.nodes);
  if (all.length <= height && !tree.hidden && !all.some((row) => row.node.hidden)) {
    return all.map((row) => nodeLine(row, look, width));
  }
  const rows = flatten(pruned(tree.nodes, mostImportant(all, height - 1)));
  const lines = rows.map((row) => nodeLine(row, look, width));
  const left = progress(tree.tally).operations - rows.filter((row) => !isGroup(row.node)).length;
  return rows.length && left > 0 ? [...lines, look.paint.fg("dim", `  … ${whole(left)} more`)] : lines;
}

/** Chooses the nodes to keep. A node is kept together with all its ancestors, or not at all. */
function mostImportant(rows: Row[], room: number): Set<Node> {
  const kept = new Set<Node>();
  const phases = rows.filter(({ node }) => node.kind === "phase");
  const latest = phases.findLastIndex(({ node }) => node.state !== "queued");
  const distances = new Map(phases.map((row, index) => [row, Math.abs(index - latest)]));
  const age = (row: Row) => distances.get(row) ?? -(row.node.endedAt ?? 0);
  const ranked = rows.toSorted((a, b) => rank(a.node) - rank(b.node) || age(a) - age(b));
  for (const row of ranked) {
    const missing: Node[] = [];
    for (let each: Row | undefined = row; each && !kept.has(each.node); each = each.parent) missing.push(each.node);
    if (kept.size + missing.length <= room) for (const node of missing) kept.add(node);
  }
  return kept;
}

/** Ranks a node for `mostImportant`. The lowest is kept first. */
function rank(node: Node): number {
  if (node.kind === "phase") return 3;
  if (isContainer(node)) return 6;
  if (["stalled", "looping"].includes(displayState(node))) return 0;
  if (isAtWork(node.state) || node.state === "paused") return 1;
  if (isFailedOrStalled(node)) return 2;
  return hasEnded(node.state) ? 4 : 5;
}

function pruned(nodes: Node[], kept: Set<Node>): Node[] {
  return nodes
    .filter((node) => kept.has(node))
    .map((node) => ({ ...node, children: pruned(node.children ?? [], kept) }));
}
