/** What the tools have in common: how one is declared and registered, and how it answers. */

import { setImmediate as nextTick } from "node:timers/promises";
import type {
  AgentToolResult,
  ExtensionAPI,
  ExtensionToolContext,
  ToolRenderers,
} from "@earendil-works/pi-coding-agent";
import { type Static, type TObject, type TProperties, type TSchema, Type } from "typebox";
import { WorkflowError } from "../daemon/errors.ts";
import { advised } from "../delivery/wording.ts";
import type { LiveSession } from "../live-session.ts";
import type { Summary, Tree } from "../protocol.ts";
import type { Settings } from "../settings.ts";
import { unless } from "../signals.ts";

export type Details = { runId?: string; value?: unknown; run?: Summary; tree?: Tree; news?: string };
export type Answer = AgentToolResult<Details>;

export interface Invocation {
  session: LiveSession;
  ctx: ExtensionToolContext;
  signal: AbortSignal;
  onTree(tree: Tree): void;
  /** Overrides the run's own mode. */
  foreground?: boolean;
}

export interface Tool<Parameters extends TProperties = TProperties> {
  name: string;
  label: string;
  description: string;
  promptSnippet?: string;
  parameters: Parameters;
  output: TSchema;
  /** A tool that `starts` a run is drawn as that run, and lends the run its right to call Pi's tools. */
  kind: "reads" | "acts" | "starts";
  run(params: Static<TObject<Parameters>>, invocation: Invocation): Promise<Answer>;
}

export function tool<Parameters extends TProperties>(definition: Tool<Parameters>): Tool {
  return definition as unknown as Tool;
}

export function answer(value: object, details: Details = {}): Answer {
  const text = JSON.stringify(value);
  return { content: [{ type: "text", text }], details, structuredContent: JSON.parse(text) };
}

export function register(
  pi: ExtensionAPI,
  tools: Tool[],
  current: () => LiveSession,
  { codemodeTools }: Settings,
  renderers: (tool: string) => ToolRenderers,
): void {
  for (const { kind, parameters, output, run, ...words } of tools) {
    const isForCodemode = codemodeTools === "all" || (codemodeTools === "read-only" && kind === "reads");
    pi.registerTool({
      ...words,
      ...(kind === "starts" && renderers(words.name)),
      ...(kind === "reads" && { annotations: { readOnlyHint: true } }),
      parameters: Type.Object(parameters, { additionalProperties: false }),
      outputSchema: output,
      exposure: isForCodemode ? "direct" : "model-only",
      async execute(_id, params, given, onUpdate, ctx) {
        const session = current();
        const signal = given ?? session.signal;
        const onTree = (tree: Tree) =>
          onUpdate?.({ content: [{ type: "text", text: progress(tree) }], details: { tree } });
        const call = () => run(params, { session, ctx, signal, onTree });
        try {
          if (kind === "starts") session.scriptTools.lend(ctx);
          return await promptly(signal, kind === "starts" ? session.foreground.during(call) : call());
        } catch (error) {
          throw error instanceof WorkflowError ? new WorkflowError(advised(error.failure)) : error;
        }
      },
    });
  }
}

/** Neither Esc nor quitting waits for a slow daemon. A call that has its own words for an abort has a tick to say them. */
async function promptly(signal: AbortSignal, call: Promise<Answer>): Promise<Answer> {
  try {
    return await unless(signal, call);
  } catch (error) {
    if (!signal.aborted) throw error;
    const late = await Promise.race([call.catch(() => {}), nextTick()]);
    if (late) return late;
    const message = "The call was aborted before the daemon answered, and may yet take effect.";
    throw new WorkflowError({ code: "CANCELLED", message });
  }
}

/** For a client that does not draw the tree. */
function progress({ run, tally }: Tree): string {
  const counts = Object.entries(tally).map(([state, count]) => `${count} ${state}`);
  return [`${run.runId} ${run.state}`, ...counts].join(", ");
}
