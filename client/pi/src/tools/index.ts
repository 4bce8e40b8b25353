/** Dispatches tool calls to their handlers. */

import { homedir } from "node:os";
import { setImmediate as nextTick } from "node:timers/promises";
import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";
import { abortable } from "../abortable.ts";
import { WorkflowError } from "../daemon/errors.ts";
import { withToolAdvice } from "../delivery/model-messages.ts";
import type { LiveSession } from "../live-session.ts";
import type { Tree } from "../protocol.ts";
import { TOOLS, type ToolName } from "./declarations.ts";
import type { ToolResult } from "./invocation.ts";
import { SUBAGENT_TOOLS } from "./subagents.ts";
import { WORKFLOW_TOOLS } from "./workflows.ts";

const HANDLERS = { ...WORKFLOW_TOOLS, ...SUBAGENT_TOOLS };

/** Runs a tool's handler on normalized arguments, and rewrites any error's advice to name tools. */
export async function execute(
  name: ToolName,
  session: LiveSession,
  [, params, signal = session.signal, onUpdate, ctx]: Parameters<ToolDefinition["execute"]>,
): Promise<ToolResult> {
  const starts = TOOLS[name].kind === "starts";
  const onTree = (tree: Tree) =>
    onUpdate?.({ content: [{ type: "text", text: progressText(tree) }], details: { tree } });
  const call = () => HANDLERS[name](normalizeArguments(name, params) as never, { session, ctx, signal, onTree });
  try {
    session.scriptTools.provideContext(ctx);
    return await returnOnAbort(signal, starts ? session.foreground.track(signal, call) : call());
  } catch (error) {
    throw error instanceof WorkflowError ? new WorkflowError(withToolAdvice(error.failure)) : error;
  }
}

/** Waits for the call, but not for a slow daemon after an abort. The call gets one tick to report the abort itself. */
async function returnOnAbort(signal: AbortSignal, call: Promise<ToolResult>): Promise<ToolResult> {
  try {
    return await abortable(signal, call);
  } catch (error) {
    if (!signal.aborted) throw error;
    const late = await Promise.race([call.catch(() => {}), nextTick()]);
    if (late) return late;
    const message = "The call was aborted before the daemon answered, and may yet take effect.";
    throw new WorkflowError({ code: "CANCELLED", message });
  }
}

/** Summarizes progress in one line, for a client that does not draw the tree. */
function progressText({ run, tally }: Tree): string {
  const counts = Object.entries(tally).map(([state, count]) => `${count} ${state}`);
  return [`${run.runId} ${run.state}`, ...counts].join(", ");
}

/** For these parameters an empty string is a value. For any other optional one, it means "omitted". */
const MAY_BE_EMPTY = ["args", "text"];
/** Matches a Markdown code fence. The first line break is kept, so that line numbers match what the model wrote. */
const FENCED = /^(\s*)(`{3,})[\w -]*(\r?\n.*)\n[ \t]*\2\s*$/s;

/** Corrects the slips that models make: empty optional strings, a fenced script, and `@` or `~` before a path. */
export function normalizeArguments(tool: ToolName, params: unknown): object {
  const declared: Record<string, object> = TOOLS[tool].parameters;
  const isLeftOut = ([name, value]: [string, unknown]) =>
    value === "" && !MAY_BE_EMPTY.includes(name) && Type.IsOptional(declared[name]);
  const args = Object.fromEntries(Object.entries(params as object).filter((entry) => !isLeftOut(entry)));
  if (args.script) args.script = args.script.replace(FENCED, "$1$3");
  // Pi's own tools read paths in the same way.
  if (args.scriptPath) args.scriptPath = args.scriptPath.replace(/^@/, "").replace(/^~(?=\/)/, homedir);
  return args;
}
