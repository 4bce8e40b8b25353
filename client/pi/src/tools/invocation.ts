/** The input and result types that all tool handlers share, and the functions that build results. */

import type { AgentToolResult, ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import type { Static, TObject } from "typebox";
import type { LiveSession } from "../live-session.ts";
import type { Summary, Tree } from "../protocol.ts";
import type { TOOLS, ToolName } from "./declarations.ts";

/** The data that is saved with a tool's result, for drawing it. */
export type Details = {
  runId?: string;
  value?: unknown;
  run?: Summary;
  /** The run's tree, while the call waits or once the run is inactive. Any other snapshot would go stale. */
  tree?: Tree;
  news?: string;
  /** A short summary that the user sees instead of the JSON. */
  gist?: string;
};
export type ToolResult = AgentToolResult<Details>;

export interface Invocation {
  session: LiveSession;
  ctx: ExtensionToolContext;
  signal: AbortSignal;
  onTree(tree: Tree): void;
  /** Overrides the run's own mode. */
  foreground?: boolean;
  /** Whether the run continues because a larger budget has just been approved. */
  isBudgetRaised?: boolean;
}

/** A handler for each declared tool whose name matches `Names`. */
export type Handlers<Names extends string> = {
  [Name in Extract<ToolName, Names>]: (
    params: Static<TObject<(typeof TOOLS)[Name]["parameters"]>>,
    invocation: Invocation,
  ) => Promise<ToolResult>;
};

export function jsonResult(value: object, details: Details = {}): ToolResult {
  const text = JSON.stringify(value);
  return { content: [{ type: "text", text }], details, structuredContent: JSON.parse(text) };
}

const MAX_UNABRIDGED = 16 * 1024;
const MAX_ITEMS = 20;
const MAX_TEXT = 500;

/**
 * Builds a JSON result whose text, if large, has its lists and strings shortened to spare the model's context. A script
 * in codemode still gets the full value. `ranked` returns the value with the most important items first.
 */
export function abridgedResult(value: object, details: Details, ranked: () => object = () => value): ToolResult {
  const full = jsonResult(value, details);
  if (JSON.stringify(value).length <= MAX_UNABRIDGED) return full;
  return { ...full, content: [{ type: "text", text: JSON.stringify(ranked(), (_, each) => shorten(each)) }] };
}

function shorten(value: unknown): unknown {
  if (Array.isArray(value) && value.length > MAX_ITEMS) {
    return [...value.slice(0, MAX_ITEMS), `… ${value.length - MAX_ITEMS} more`];
  }
  if (typeof value !== "string" || value.length <= MAX_TEXT) return value;
  return `${value.slice(0, MAX_TEXT / 2)} … ${value.slice(-MAX_TEXT / 2)}`.toWellFormed(); // Advice is at the end.
}
