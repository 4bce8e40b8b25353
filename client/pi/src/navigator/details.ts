/** Draws the dashboard's details pane for the selected row: the run itself, or one of its nodes. */

import type { ThemeColor } from "@earendil-works/pi-coding-agent";
import { obstacleText } from "../draw/card.ts";
import { budgetRows, dollars, duration, whole } from "../draw/figures.ts";
import { type Look, mark, tallyText, usageAt, word } from "../draw/look.ts";
import { elapsed, isOpenQuestion, nodeMark, scopesOf, timeLeft } from "../draw/rows.ts";
import { clip, joined, oneLine, UNPAINTED, wrapped } from "../draw/text.ts";
import type { Accounting, Failure, Node, Tree } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { worktreeOf } from "./actions.ts";

type Fact = [name: string, value: string | false | undefined, colour?: ThemeColor];

const NAME_WIDTH = 10;
/** An error or a log line may be megabytes long. */
const MAX_FACT_CHARS = 4000;

/** Draws the pane's first line: the title, kind and state of the node, or else of the run. */
export function headline(tree: Tree, node: Node | undefined, look: Look, width: number): string {
  const { paint } = look;
  const state = node && isOpenQuestion(node) ? "awaiting_input" : (node ?? tree.run).state;
  const title = paint.bold(clip(oneLine(node?.title ?? tree.run.workflowName), width - 28));
  const kind = paint.fg("dim", node?.kind ?? (tree.run.subagent ? "subagent" : "workflow"));
  return `${node ? nodeMark(node, look) : mark(state, look)} ${title}  ${kind}  ${word(state, paint)}`;
}

/** Draws the labelled facts about the node, or else about the run and its budget. */
export function detailLines(tree: Tree, node: Node | undefined, look: Look, width: number): string[] {
  const { paint } = look;
  const facts = (node ? nodeFacts(node, tree, look) : runFacts(tree, look)).flatMap(([name, value, colour]) =>
    (value ? wrapped(value.slice(0, MAX_FACT_CHARS), width - NAME_WIDTH) : []).map(
      (line, index) =>
        paint.fg("muted", (index ? "" : name).padEnd(NAME_WIDTH)) + (colour ? paint.fg(colour, line) : line),
    ),
  );
  const gauges = node ? [] : budgetRows(tree, usageAt(tree, look.now), paint);
  const version = paint.fg("muted", (tree.budgetVersion ?? 1) > 1 ? `Budget, version ${tree.budgetVersion}` : "Budget");
  return [...facts, ...(gauges.length ? ["", version, ...gauges] : [])];
}

function runFacts(tree: Tree, look: Look): Fact[] {
  const { run } = tree;
  return [
    ["About", tree.description],
    ...(tree.waitingOn ?? []).map((obstacle): Fact => ["Waits on", obstacleText(obstacle), "warning"]),
    ["Error", errorText(run.error), "error"],
    ["Work", tallyText(tree.tally, UNPAINTED)],
    ["Agents", `${whole(run.usage.agentLaunches)} launched`],
    ["Time", duration(usageAt(tree, look.now).durationMs)],
    ...usageFacts(tree.accounting),
    ["Mode", tree.foreground ? "foreground" : "background"],
    ["ID", run.runId],
    ["Parent", run.parentRunId],
    ...(tree.worktrees ?? []).map(({ branch, changed }): Fact => ["Branch", branch + (changed ? "" : " (unchanged)")]),
    ...(tree.warnings ?? []).map((warning): Fact => ["Warning", warning, "warning"]),
    ["Log", tree.logs?.join("\n")],
  ];
}

function nodeFacts(node: Node, tree: Tree, look: Look): Fact[] {
  const worktree = worktreeOf(node, tree);
  const idleTime = node.lastEventAt !== undefined && !hasEnded(node.state) && duration(look.now - node.lastEventAt);
  return [
    ["Error", errorText(node.error), "error"],
    ["Command", node.command],
    [node.kind === "shell" ? "Last line" : "Answer", node.lastLine],
    ["Exit code", node.exitCode?.toString(), node.exitCode ? "warning" : undefined],
    ["Work", tallyText(node.tally ?? {}, UNPAINTED)],
    ["Role", node.role],
    ["Terminal", node.attached && (node.attached === "held" ? "held by a person" : "works in a pane"), "warning"],
    ["Model", node.model],
    ["Calling", node.toolCalls?.map((call) => call.name).join(", "), "accent"],
    ["Activity", idleTime && `${idleTime} ago`, node.stalled ? "warning" : undefined],
    ["Attempt", (node.attempt ?? 1) > 1 && String(node.attempt)],
    ["Time", node.reused ? "reused from an earlier run" : elapsed(node, look.now)],
    ["Waits", timeLeft(node, look.now)],
    ...usageFacts(node.accounting),
    ["Scope", scopesOf(node).join(" › ")],
    ["Branch", worktree?.branch],
    ["Worktree", worktree?.path],
    ["ID", node.agentId],
  ];
}

function errorText(error: Failure | undefined): string | undefined {
  return error && joined([error.code + (error.line ? ` at line ${error.line}` : ""), error.message], ": ");
}

function usageFacts(accounting: Accounting | undefined): Fact[] {
  if (!accounting?.input && !accounting?.output) return [];
  const { input, output, reasoning, cacheRead, cacheWrite, cost } = accounting;
  return [
    ["Tokens", joined([`${whole(input)} in`, `${whole(output)} out`, reasoning > 0 && `${whole(reasoning)} thinking`])],
    ["Cache", cacheRead + cacheWrite > 0 && `${whole(cacheRead)} read · ${whole(cacheWrite)} written`],
    ["Cost", dollars(cost)],
  ];
}
