/** What stays in Pi's conversation: tool calls, follow-ups and receipts. */

import type { EntryRenderer, KeybindingHints, MessageRenderer, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { Box, type Component } from "@earendil-works/pi-tui";
import type { Summary, Tree } from "../protocol.ts";
import { hasEnded, isAtRest } from "../states.ts";
import { card, cause } from "./card.ts";
import { mark, word } from "./look.ts";
import { clip, joined, oneLine, type Paint, wrapped } from "./text.ts";

const FOLDED = { card: 12, text: 6 };
const EXPANDED = { card: 200, text: 2000 };

type ResultRenderer = NonNullable<ToolDefinition["renderResult"]>;
type Fold = KeybindingHints & { expanded: boolean };

export function renderCall(tool: string, args: unknown, theme: Paint): Component {
  // The arguments are a model's, and may be half written.
  const given = (key: string) => {
    const value = (args as Record<string, unknown> | undefined)?.[key];
    return typeof value === "string" ? oneLine(value) : "";
  };
  const subject = given("name") || given("label") || (given("runId") || given("id")).slice(0, 8);
  const about = given("description") || given("scriptPath") || given("prompt");
  const line = [
    theme.fg("toolTitle", theme.bold(tool)),
    subject && theme.fg("accent", subject),
    theme.fg("muted", about),
  ];
  return still((width) => [clip(joined(line, " "), width)]);
}

export const renderResult: ResultRenderer = ({ content, details }, { isPartial }, paint, context) => {
  const { tree, value } = (details ?? {}) as { tree?: Tree; value?: unknown };
  const { card: height } = context.expanded ? EXPANDED : FOLDED;
  if (tree && isPartial) {
    // Pi's own spinner keeps the screen moving while a tool runs, so this needs no timer.
    return { render: (width) => card(tree, { paint, now: Date.now(), live: true }, width, height), invalidate() {} };
  }
  if (tree && !hasEnded(tree.run.state) && !tree.foreground) {
    // The widget has it from here on, and a picture would soon be stale.
    const { runId, subagent } = tree.run;
    const line = `In the background as ${runId.slice(0, 8)}. ${subagent ? "/subagents" : "/workflow"} controls it.`;
    return still((width) => [clip(paint.fg("muted", line), width)]);
  }
  if (!tree) return still((width) => excerpt(textOf(content), paint, width, context));
  // The card says how a run ended. Only the expanded view adds the JSON that says so to the model.
  const isPictured = isAtRest(tree.run.state) && (tree.run.state !== "completed" || value !== undefined);
  const text = isPictured && !context.expanded ? prose(value) : textOf(content);
  return still((width) => [
    ...card(tree, { paint, now: tree.at, live: false }, width, height),
    ...(text ? ["", ...excerpt(text, paint, width, context)] : []),
  ]);
};

export const renderMessage: MessageRenderer<{ run?: Summary }> = ({ content, details }, options, paint) => {
  const run = details?.run;
  const label = paint.fg("customMessageLabel", paint.bold(run?.subagent ? "subagent" : "workflow"));
  const about = run && `${mark(run.state, { paint, now: 0, live: false })} ${oneLine(run.workflowName)}`;
  const head = joined([label, about, run && word(run.state, paint)], "  ");
  const box = new Box(options.outputPad, 1, (text) => paint.bg("customMessageBg", text));
  const text = (run && !options.expanded && cause(run)) || textOf(content);
  box.addChild(still((width) => [clip(head, width), ...excerpt(text, paint, width, options)]));
  return box;
};

export const renderReceipt: EntryRenderer<Tree> = ({ data: tree }, { expanded }, paint) => {
  const { card: height } = expanded ? EXPANDED : FOLDED;
  return (
    tree &&
    still((width) => card(tree, { paint, now: tree.at, live: false }, width - 2, height).map((line) => ` ${line}`))
  );
};

function textOf(content: string | { type: string; text?: string }[]): string {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("\n");
}

function prose(value: unknown): string {
  return typeof value === "string" ? value : value == null ? "" : JSON.stringify(value);
}

function excerpt(text: string, paint: Paint, width: number, fold: Fold): string[] {
  const { text: height } = fold.expanded ? EXPANDED : FOLDED;
  const start = text.slice(0, (height + 1) * width);
  const lines = wrapped(start, width);
  const shown = lines.slice(0, height).map((line) => paint.fg("toolOutput", line));
  if (lines.length <= height && start === text) return shown;
  return [
    ...shown,
    clip(joined([paint.fg("dim", "…"), !fold.expanded && fold.keyHint("app.tools.expand", "to expand")], " "), width),
  ];
}

/** Pi asks for every line of the conversation at each frame, so what cannot change is drawn once for a width. */
function still(draw: (width: number) => string[]): Component {
  let drawn: { width: number; lines: string[] } | undefined;
  return {
    render(width) {
      if (drawn?.width !== width) drawn = { width, lines: draw(width) };
      return drawn.lines;
    },
    invalidate() {
      drawn = undefined;
    },
  };
}
