/** What the tools have in common: what a call is given, and how it answers. */

import type { AgentToolResult, ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import type { Static, TObject } from "typebox";
import type { LiveSession } from "../live-session.ts";
import type { Summary, Tree } from "../protocol.ts";
import type { TOOLS, ToolName } from "./declarations.ts";

export type Details = {
  runId?: string;
  value?: unknown;
  run?: Summary;
  /** While the call waits for the run; afterwards, only if the run came to rest. Any other picture would go stale. */
  tree?: Tree;
  news?: string;
  /** What a person is shown in the place of the JSON. */
  gist?: string;
};
export type Answer = AgentToolResult<Details>;

export interface Invocation {
  session: LiveSession;
  ctx: ExtensionToolContext;
  signal: AbortSignal;
  onTree(tree: Tree): void;
  /** Overrides the run's own mode. */
  foreground?: boolean;
  /** The run goes on because a larger budget has just been approved. */
  isRaised?: boolean;
}

/** One for each declared tool whose name fits. */
export type Handlers<Names extends string> = {
  [Name in Extract<ToolName, Names>]: (
    params: Static<TObject<(typeof TOOLS)[Name]["parameters"]>>,
    invocation: Invocation,
  ) => Promise<Answer>;
};

export function answer(value: object, details: Details = {}): Answer {
  const text = JSON.stringify(value);
  return { content: [{ type: "text", text }], details, structuredContent: JSON.parse(text) };
}
