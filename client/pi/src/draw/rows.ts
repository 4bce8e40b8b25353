/** Draws a run's tree as lines: one for the run, and one for each phase, scope and operation. */

import { visibleWidth } from "@earendil-works/pi-tui";
import type { Node, Tree } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { type DisplayState, type DrawOptions, isAtWork, mark, usageAt, word } from "./appearance.ts";
import { compact, dollars, coarseDuration as duration, newTokens, progress, whole } from "./formats.mjs";
import { clip, joined, oneLine, spread } from "./text.ts";

const FIGURES_WIDTH = 25;
/** The operations that do their work through others. */
const COMPOUND_KINDS = ["function", "land"];
const FACT_COLOURS = { quiet: "dim", active: "accent", warning: "warning" } as const;

/** A node with its place in the drawn tree. */
export interface Row {
  node: Node;
  parent: Row | undefined;
  /** The lines that join it to its parent. */
  guide: string;
  folded: boolean;
}

/** Lists the nodes in the order of their lines, leaving out the children of folded ones. */
export function flatten(nodes: Node[], isFolded: (node: Node) => boolean = () => false): Row[] {
  const rows: Row[] = [];
  const add = (siblings: Node[], parent: Row | undefined, stem: string) => {
    for (const [index, node] of siblings.entries()) {
      const last = index === siblings.length - 1;
      const folded = Boolean(node.children?.length) && isFolded(node);
      const row = { node, parent, guide: stem + (last ? "└ " : "├ "), folded };
      rows.push(row);
      if (node.children && !folded) add(node.children, row, stem + (last ? "  " : "│ "));
    }
  };
  add(nodes, undefined, "");
  return rows;
}

export function isGroup(node: Node): boolean {
  return node.kind === "phase" || node.kind === "scope";
}

/** Whether the node is mainly a container: a phase, a scope, or a function or a landing that has children. */
export function isContainer(node: Node): boolean {
  return isGroup(node) || (COMPOUND_KINDS.includes(node.kind) && Boolean(node.children?.length));
}

/** Returns the state that the daemon chose to show. It is sent only if it differs from the status. */
export function displayState(node: Node): DisplayState {
  return node.displayState ?? node.state;
}

/** Whether it is itself a question that waits for an answer. */
export function isOpenQuestion(node: Node): boolean {
  return displayState(node) === "awaiting_input" && !node.tally;
}

/** Whether it is shown as failed or stalled. */
export function isFailedOrStalled(node: Node): boolean {
  return ["failed", "stalled"].includes(displayState(node));
}

/** Formats how long it has run, or returns nothing if it has not started or is halted. */
export function elapsed(node: Node, now: number): string {
  const end = node.endedAt ?? (isAtWork(node.state) ? now : undefined);
  return node.startedAt === undefined || end === undefined ? "" : duration(end - node.startedAt);
}

/** Formats the time that a wait has left, rounded up. */
export function timeLeft({ until, state }: Node, now: number): string {
  return until === undefined || hasEnded(state) ? "" : countdown(until, now);
}

function countdown(until: number, now: number): string {
  return `${duration(until - now + 999)} more`;
}

export function runLine(tree: Tree, look: DrawOptions, width: number): string {
  const { paint } = look;
  const state = tree.displayState ?? tree.run.state; // Pi sessions hold trees that 0.1.0 saved without it.
  const usage = usageAt(tree, look.now);
  const name = paint.bold(clip(oneLine(tree.run.workflowName), Math.floor(width / 3)));
  const left = joined([`${mark(state, look)} ${name}`, word(state, paint), progressText(tree.tally, look)], "  ");
  const figures = columns(newTokens(usage), usage.costUsd, duration(usage.durationMs), width);
  return spread(left, paint.fg("muted", figures), width);
}

export function nodeLine({ node, guide, folded }: Row, look: DrawOptions, width: number): string {
  const { paint } = look;
  const { accounting: spent } = node;
  const figures = columns(spent ? newTokens(spent) : 0, spent?.cost ?? 0, elapsed(node, look.now), width);
  const shortModel = oneLine(node.model ?? "").replace(/^.*\/|:off$/g, "");
  const model = node.model && width >= 72 ? clip(shortModel, width >= 100 ? 28 : 16) : "";
  const right = joined([model, model ? figures.padStart(FIGURES_WIDTH) : figures], " ");
  const lead = `${paint.fg("dim", guide)}${mark(displayState(node), look)} `;
  const room = width - visibleWidth(lead) - visibleWidth(right) - 2;
  const doing = activity(node, look);
  const title = clip(heading(node, look), Math.max(Math.ceil(room / 2), room - visibleWidth(doing) - 2));
  const left = lead + joined([title, doing, folded && paint.fg("dim", "▸")], "  ");
  return spread(left, right && paint.fg("dim", right), width);
}

/** Formats the figures at the end of a line. A row that has spent nothing shows only its time. */
function columns(tokens: number, cost: number, time: string, width: number): string {
  if (!tokens || width < 56) return time;
  return `${compact(tokens).padStart(5)} tok${dollars(cost).padStart(8)}${time.padStart(8)}`;
}

function progressText(tally: Node["tally"], { paint }: DrawOptions): string {
  const { finished, operations: all } = progress(tally);
  const failed = tally?.failed && paint.fg("error", `${whole(tally.failed)} failed`);
  return all ? joined([paint.fg("muted", `${whole(finished)}/${whole(all)}`), failed || ""], "  ") : "";
}

function heading(node: Node, { paint }: DrawOptions): string {
  const title = oneLine(node.title);
  const scopes = (node.trail ?? []).map((scope) => `${oneLine(scope)} › `);
  const trail = paint.fg("muted", scopes.join(""));
  if (node.command !== undefined) {
    const command = oneLine(node.command);
    const labelled = !command.startsWith(title.replace(/(…|\.\.\.)$/, ""));
    return (
      trail + (labelled ? `${title} ${paint.fg("muted", `$ ${command}`)}` : `${paint.fg("muted", "$")} ${command}`)
    );
  }
  if (node.kind === "tool") return trail + paint.fg("muted", "tools.") + title;
  if (node.state === "queued") return trail + paint.fg("dim", title);
  return trail + (node.kind === "phase" || COMPOUND_KINDS.includes(node.kind) ? paint.bold(title) : title);
}

function activity(node: Node, look: DrawOptions): string {
  const { paint, now } = look;
  if (node.error)
    return paint.fg(node.state === "failed" ? "error" : "muted", oneLine(node.error.message || node.error.code));
  const facts = (node.activity ?? []).map(({ text, tone = "quiet", since, until }) => {
    const time = since ? duration(now - since) : until ? countdown(until, now) : "";
    return paint.fg(FACT_COLOURS[tone], joined([oneLine(text), time], " "));
  });
  return joined([progressText(node.tally, look), ...facts], " ");
}
