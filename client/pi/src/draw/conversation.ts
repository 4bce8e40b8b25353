/** Renders the entries in Pi's conversation: tool calls, their results, follow-up messages and receipts. */

import {
  type EntryRenderer,
  getMarkdownTheme,
  type KeybindingHints,
  type MessageRenderer,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { Box, type Component, Markdown } from "@earendil-works/pi-tui";
import type { Summary, Tree } from "../protocol.ts";
import { mark, word } from "./appearance.ts";
import { card, cause } from "./card.ts";
import { byWidth, clip, joined, oneLine, type Paint, plain, wrapped } from "./text.ts";

const FOLDED = { card: 12, text: 6 };
const EXPANDED = { card: 200, text: 2000 };

/** The data that is saved with a tool's result, for drawing it. */
export type Details = {
  runId?: string;
  value?: unknown;
  run?: Summary;
  /** The run's tree, while the call waits or once the run is inactive. Any other snapshot would go stale. */
  tree?: Tree;
  /** The ID of the `RunNotice` that it carries. */
  news?: string;
  /** A short summary that the user sees instead of the JSON. */
  gist?: string;
};

type ResultRenderer = NonNullable<ToolDefinition["renderResult"]>;
type Fold = KeybindingHints & { expanded: boolean };

/** Renders the heading of a workflow or subagent tool call. */
export function renderCall(tool: string, args: unknown, theme: Paint): Component {
  // The arguments are a model's, and may be half written.
  const given = (key: string) => {
    const value = (args as Record<string, unknown> | undefined)?.[key];
    return typeof value === "string" ? oneLine(value) : "";
  };
  const subject = given("name") || given("label") || (given("runId") || given("id")).slice(0, 8);
  const about = given("description") || given("goal") || given("scriptPath") || given("prompt");
  const line = [
    theme.fg("toolTitle", theme.bold(tool)),
    subject && theme.fg("accent", subject),
    theme.fg("muted", about),
  ];
  return cached((width) => [clip(joined(line, " "), width)]);
}

/** Renders a tool's result: the run's card, a short summary and the value. */
export const renderResult: ResultRenderer = ({ content, details }, { isPartial }, paint, context) => {
  const { tree, value, gist } = (details ?? {}) as Details;
  const { card: height } = context.expanded ? EXPANDED : FOLDED;
  if (tree && isPartial) {
    // Pi's own spinner keeps the screen moving while a tool runs, so this needs no timer.
    return { render: (width) => card(tree, { paint, now: Date.now(), live: true }, width, height), invalidate() {} };
  }
  // Only the expanded view adds the JSON that the model reads, unless that is all there is to show.
  const isTooLarge = tree?.run.state === "completed" && value === undefined;
  const raw = context.expanded || isTooLarge || !(tree || gist) ? textOf(content) : "";
  const data = raw || value == null || typeof value === "string" ? "" : JSON.stringify(value);
  return cached((width) =>
    paragraphs([
      tree ? card(tree, { paint, now: tree.at, live: false }, width, height) : [],
      excerpt(gist ?? "", paint, width, context),
      typeof value === "string" ? excerpt(value, paint, width, context, markdown) : [],
      excerpt(raw || data, paint, width, context),
    ]),
  );
};

/** Renders the follow-up message that brings a background run's outcome or question. */
export const renderMessage: MessageRenderer<{ run?: Summary; prose?: string }> = (
  { content, details },
  options,
  paint,
) => {
  const run = details?.run;
  const label = paint.fg("customMessageLabel", paint.bold(run?.subagent ? "subagent" : "workflow"));
  const about = run && `${mark(run.state, { paint, now: 0, live: false })} ${oneLine(run.workflowName)}`;
  const head = joined([label, about, run && word(run.state, paint)], "  ");
  const box = new Box(options.outputPad, 1, (text) => paint.bg("customMessageBg", text));
  const prose = details?.prose ?? "";
  const text = options.expanded || !run ? textOf(content) : prose ? "" : cause(run) || textOf(content);
  box.addChild(
    cached((width) => [
      clip(head, width),
      ...paragraphs([excerpt(prose, paint, width, options, markdown), excerpt(text, paint, width, options)]),
    ]),
  );
  return box;
};

/** Renders the final card of a run that has ended. */
export const renderReceipt: EntryRenderer<Tree> = ({ data: tree }, { expanded }, paint) => {
  const { card: height } = expanded ? EXPANDED : FOLDED;
  if (!tree) return undefined;
  const look = { paint, now: tree.at, live: false };
  // The message that follows says why it failed.
  return cached((width) => card(tree, look, width - 2, height, { showsCause: expanded }).map((line) => ` ${line}`));
};

function textOf(content: string | { type: string; text?: string }[]): string {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("\n");
}

function paragraphs(blocks: string[][]): string[] {
  return blocks.filter((lines) => lines.length > 0).flatMap((lines, index) => (index ? ["", ...lines] : lines));
}

function verbatim(text: string, width: number, paint: Paint): string[] {
  return wrapped(text, width).map((line) => paint.fg("toolOutput", line));
}

function markdown(text: string, width: number): string[] {
  return new Markdown(plain(text), 0, 0, getMarkdownTheme()).render(width).map((line) => clip(line, width));
}

/** Draws the start of a text, with a hint on how to expand it if there is more. */
function excerpt(text: string, paint: Paint, width: number, fold: Fold, draw = verbatim): string[] {
  if (!text) return [];
  const { text: height } = fold.expanded ? EXPANDED : FOLDED;
  const start = text.slice(0, (height + 1) * width);
  const lines = draw(start, width, paint);
  const shown = lines.slice(0, height);
  if (lines.length <= height && start === text) return shown;
  return [
    ...shown,
    clip(joined([paint.fg("dim", "…"), !fold.expanded && fold.keyHint("app.tools.expand", "to expand")], " "), width),
  ];
}

/** Caches a component's lines for one width, since Pi asks for the whole conversation at each frame. */
function cached(draw: (width: number) => string[]): Component {
  let lines = byWidth(draw);
  return {
    render: (width) => lines(width),
    invalidate() {
      lines = byWidth(draw);
    },
  };
}
