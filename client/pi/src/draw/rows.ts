/** A run's tree as rows: one line for the run, and one for each phase, scope and operation. */

import { visibleWidth } from "@earendil-works/pi-tui";
import type { Node, Tree } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { compact, dollars, duration, whole } from "./figures.ts";
import { isAtWork, type Look, mark, total, usageAt, word } from "./look.ts";
import { clip, joined, oneLine, spread } from "./text.ts";

export interface Row {
  node: Node;
  parent: Row | undefined;
  /** The lines that join it to its parent. */
  guide: string;
  folded: boolean;
}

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

/** Whether it is only as busy as what it holds. */
export function isHolder(node: Node): boolean {
  return isGroup(node) || (node.kind === "function" && Boolean(node.children?.length));
}

export function isOpenQuestion(node: Node): boolean {
  return (node.kind === "checkpoint" || node.kind === "ask") && !hasEnded(node.state);
}

function onlyAsks(node: Node): boolean {
  if (!isHolder(node)) return isOpenQuestion(node);
  const open = (node.children ?? []).filter(({ state }) => !hasEnded(state));
  return open.length > 0 && open.every(onlyAsks);
}

/** A command that exits with an error has completed all the same, but a tick would mislead. */
export function isAmiss(node: Node): boolean {
  return node.state === "failed" || Boolean(node.stalled || node.exitCode);
}

export function nodeMark(node: Node, look: Look): string {
  if (onlyAsks(node)) return mark("awaiting_input", look);
  if (isHolder(node) && node.tally?.paused && !node.tally.running) return mark(node.state, { ...look, live: false });
  if (node.stalled) return look.paint.fg("warning", "!");
  return node.exitCode ? look.paint.fg("warning", "✗") : mark(node.state, look);
}

export function elapsed(node: Node, now: number): string {
  const end = node.endedAt ?? (isAtWork(node.state) ? now : undefined);
  return node.startedAt === undefined || end === undefined ? "" : duration(end - node.startedAt);
}

/** Those that share its row. A graph's branch, the node in it and that node's work may all have one name. */
export function scopesOf({ trail = [], title }: Node): string[] {
  return trail.filter((scope, index) => scope !== title && scope !== trail[index - 1]);
}

export function timeLeft({ until, state }: Node, now: number): string {
  return until === undefined || hasEnded(state) ? "" : `${duration(until - now + 999)} more`;
}

export function runLine(tree: Tree, look: Look, width: number): string {
  const { paint } = look;
  const { state, workflowName } = tree.run;
  const { tokens, costUsd, durationMs } = usageAt(tree, look.now);
  const name = paint.bold(clip(oneLine(workflowName), Math.floor(width / 3)));
  const left = joined([`${mark(state, look)} ${name}`, word(state, paint), progress(tree.tally, look)], "  ");
  return spread(left, paint.fg("muted", columns(tokens, costUsd, duration(durationMs), width)), width);
}

export function nodeLine({ node, guide, folded }: Row, look: Look, width: number): string {
  const { paint } = look;
  const { input = 0, output = 0, cost = 0 } = node.accounting ?? {};
  const figures = columns(input + output, cost, elapsed(node, look.now), width);
  const model = node.model && width >= 72 ? clip(shortModel(node.model), width >= 100 ? 28 : 16) : "";
  const right = joined([model, model ? figures.padStart(COLUMNS) : figures], " ");
  const lead = `${paint.fg("dim", guide)}${nodeMark(node, look)} `;
  const room = width - visibleWidth(lead) - visibleWidth(right) - 2;
  const doing = activity(node, look);
  const title = clip(heading(node, look), Math.max(Math.ceil(room / 2), room - visibleWidth(doing) - 2));
  const left = lead + joined([title, doing, folded && paint.fg("dim", "▸")], "  ");
  return spread(left, right && paint.fg("dim", right), width);
}

const COLUMNS = 25;

/** What has cost nothing leaves its columns to the text. */
function columns(tokens: number, cost: number, time: string, width: number): string {
  if (!tokens || width < 56) return time;
  return `${compact(tokens).padStart(5)} tok${dollars(cost).padStart(8)}${time.padStart(8)}`;
}

function shortModel(model: string): string {
  return oneLine(model).replace(/^.*\/|:off$/g, "");
}

function progress(tally: Node["tally"], { paint }: Look): string {
  const all = total(tally);
  const failed = tally?.failed && paint.fg("error", `${whole(tally.failed)} failed`);
  return all ? joined([paint.fg("muted", `${whole(tally?.completed ?? 0)}/${whole(all)}`), failed || ""], "  ") : "";
}

function heading(node: Node, { paint }: Look): string {
  const title = oneLine(node.title);
  const trail = paint.fg(
    "muted",
    scopesOf(node)
      .map((scope) => `${oneLine(scope)} › `)
      .join(""),
  );
  if (node.command !== undefined) {
    const command = oneLine(node.command);
    const labelled = !command.startsWith(title.replace(/(…|\.\.\.)$/, ""));
    return (
      trail + (labelled ? `${title} ${paint.fg("muted", `$ ${command}`)}` : `${paint.fg("muted", "$")} ${command}`)
    );
  }
  if (node.kind === "tool") return trail + paint.fg("muted", "tools.") + title;
  if (node.state === "queued") return trail + paint.fg("dim", title);
  return trail + (node.kind === "phase" || node.kind === "function" ? paint.bold(title) : title);
}

function activity(node: Node, look: Look): string {
  const { paint } = look;
  if (isHolder(node) && !node.error) return progress(node.tally, look);
  if (node.error)
    return paint.fg(node.state === "failed" ? "error" : "muted", oneLine(node.error.message || node.error.code));
  const unfinished = !hasEnded(node.state);
  const tools = (node.toolCalls ?? []).map((call) => oneLine(call.name)).join(", ");
  return joined(
    [
      node.stalled && paint.fg("warning", `silent for ${duration(look.now - (node.lastEventAt ?? look.now))}`),
      unfinished && (node.attempt ?? 1) > 1 && paint.fg("warning", `attempt ${node.attempt}`),
      node.attached && paint.fg("warning", node.attached === "held" ? "held" : "in a pane"),
      tools && paint.fg("accent", tools),
      node.kind === "wait" &&
        paint.fg("muted", joined([unfinished ? "waits" : "waited", timeLeft(node, look.now)], " ")),
      Boolean(node.exitCode) && paint.fg("warning", `exit ${node.exitCode}`),
      node.lastLine && paint.fg("dim", `› ${oneLine(node.lastLine)}`),
      node.reused && paint.fg("dim", "reused"),
    ],
    " ",
  );
}
