/** Draws the dashboard's details of a run, an operation or a worktree. */

import type { ThemeColor } from "@earendil-works/pi-coding-agent";
import { type DrawOptions, mark, tallyText, usageAt, word } from "../draw/appearance.ts";
import { blockerText } from "../draw/card.ts";
import { budgetRows, cacheUseOf, dollars, duration, whole } from "../draw/figures.ts";
import { displayState, elapsed, timeLeft } from "../draw/rows.ts";
import { clip, joined, NO_COLOR, oneLine, type Paint, wrapped } from "../draw/text.ts";
import { hasWork, worktreeState } from "../draw/worktrees.ts";
import type { Accounting, Failure, Node, Tree, WorktreeSummary } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { worktreeOf } from "./actions.ts";

type Fact = [name: string, value: string | false | undefined, colour?: ThemeColor];

const NAME_WIDTH = 10;
/** An error or a log line may be megabytes long. */
const MAX_FACT_CHARS = 4000;

/** A pane's first line, and the labelled facts below it. */
interface Details {
  headline: string;
  lines: string[];
}

/** Draws the details of the node, or else of the run. */
export function details(tree: Tree, node: Node | undefined, look: DrawOptions, width: number): Details {
  return { headline: headline(tree, node, look, width), lines: detailLines(tree, node, look, width) };
}

export function worktreeDetails(worktree: WorktreeSummary, paint: Paint, width: number): Details {
  const { name, text, landed, launchBranch, dropped, path } = worktree;
  const facts: Fact[] = [
    ["State", text],
    ["Check", landed?.check],
    ["Lands on", hasWork(worktree) && launchBranch],
    ["Worktree", !dropped && path],
  ];
  const title = paint.bold(clip(`@${oneLine(name)}`, width - 10));
  return { headline: `${title}  ${paint.fg("dim", "worktree")}`, lines: factLines(facts, paint, width) };
}

function factLines(facts: Fact[], paint: Paint, width: number): string[] {
  return facts.flatMap(([name, value, colour]) =>
    (value ? wrapped(value.slice(0, MAX_FACT_CHARS), width - NAME_WIDTH) : []).map(
      (line, index) =>
        paint.fg("muted", (index ? "" : name).padEnd(NAME_WIDTH)) + (colour ? paint.fg(colour, line) : line),
    ),
  );
}

/** Draws the details pane's first line: the title, kind and state of the node, or else of the run. */
function headline(tree: Tree, node: Node | undefined, look: DrawOptions, width: number): string {
  const { paint } = look;
  const state = node ? displayState(node) : tree.displayState;
  const title = paint.bold(clip(oneLine(node?.title ?? tree.run.workflowName), width - 28));
  const kind = paint.fg("dim", node?.kind ?? (tree.run.subagent ? "subagent" : "workflow"));
  return `${mark(state, look)} ${title}  ${kind}  ${word(state, paint)}`;
}

/** Draws the labelled facts about the node, or else about the run and its budget. */
function detailLines(tree: Tree, node: Node | undefined, look: DrawOptions, width: number): string[] {
  const { paint } = look;
  const facts = factLines(node ? nodeFacts(node, tree, look) : runFacts(tree, look), paint, width);
  const gauges = node ? [] : budgetRows(tree, usageAt(tree, look.now), paint);
  const version = paint.fg("muted", (tree.budgetVersion ?? 1) > 1 ? `Budget, version ${tree.budgetVersion}` : "Budget");
  return [...facts, ...(gauges.length ? ["", version, ...gauges] : [])];
}

function runFacts(tree: Tree, look: DrawOptions): Fact[] {
  const { run } = tree;
  return [
    ["About", tree.description],
    ...(tree.waitingOn ?? []).map((blocker): Fact => ["Waits on", blockerText(blocker), "warning"]),
    ["Error", errorText(run.error), "error"],
    ["Work", tallyText(tree.tally, NO_COLOR)],
    ["Agents", `${whole(run.usage.agentLaunches)} launched`],
    ["Time", duration(usageAt(tree, look.now).durationMs)],
    ...usageFacts(tree.accounting),
    ["Mode", tree.foreground ? "foreground" : "background"],
    ["ID", run.runId],
    ["Parent", run.parentRunId],
    ["Folder", run.cwd],
    ...(tree.warnings ?? []).map((warning): Fact => ["Warning", warning, "warning"]),
    ["Log", tree.logs?.join("\n")],
  ];
}

function nodeFacts(node: Node, tree: Tree, look: DrawOptions): Fact[] {
  const worktree = worktreeOf(node, tree);
  const idleTime = node.lastEventAt !== undefined && !hasEnded(node.state) && duration(look.now - node.lastEventAt);
  return [
    ["Error", errorText(node.error), "error"],
    ["Command", node.command],
    [node.kind === "shell" ? "Last line" : "Answer", node.lastLine],
    ["Exit code", node.exitCode?.toString(), node.exitCode ? "warning" : undefined],
    ["Work", tallyText(node.tally ?? {}, NO_COLOR)],
    ["Role", node.role],
    ["Terminal", node.attached && (node.attached === "held" ? "held by a person" : "works in a pane"), "warning"],
    ["Model", node.model],
    ["Calling", node.toolCalls?.map((call) => call.name).join(", "), "accent"],
    ["Activity", idleTime && `${idleTime} ago`, node.stalled ? "warning" : undefined],
    ["Attempt", (node.attempt ?? 1) > 1 && String(node.attempt)],
    ["Time", node.reused ? "reused from an earlier run" : elapsed(node, look.now)],
    ["Waits", timeLeft(node, look.now)],
    ...usageFacts(node.accounting),
    ["Scope", node.trail?.join(" › ")],
    ["Branch", !worktree?.dropped && worktree?.branch],
    ["Worktree", worktree?.dropped ? `@${worktree.name}, ${worktreeState(worktree)}` : worktree?.path],
    ["ID", node.agentId],
  ];
}

function errorText(error: Failure | undefined): string | undefined {
  return error && joined([error.code + (error.line ? ` at line ${error.line}` : ""), error.message], ": ");
}

function usageFacts(accounting: Accounting | undefined): Fact[] {
  if (!accounting?.input && !accounting?.output) return [];
  const { input, output, reasoning, cacheWrite, cost } = accounting;
  return [
    [
      "Tokens",
      joined([
        `${whole(input + cacheWrite)} in`,
        `${whole(output)} out`,
        reasoning > 0 && `${whole(reasoning)} thinking`,
      ]),
    ],
    ["Cache", cacheUseOf(accounting, true)],
    ["Cost", dollars(cost)],
  ];
}
