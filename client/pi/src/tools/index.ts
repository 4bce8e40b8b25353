/** Carries out a call of one of the tools. */

import { setImmediate as nextTick } from "node:timers/promises";
import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import { WorkflowError } from "../daemon/errors.ts";
import { advised } from "../delivery/wording.ts";
import type { LiveSession } from "../live-session.ts";
import type { Tree } from "../protocol.ts";
import { unless } from "../signals.ts";
import { tidied } from "./arguments.ts";
import { TOOLS, type ToolName } from "./declarations.ts";
import type { Answer } from "./invocation.ts";
import { SUBAGENT_TOOLS } from "./subagents.ts";
import { WORKFLOW_TOOLS } from "./workflows.ts";

const HANDLERS = { ...WORKFLOW_TOOLS, ...SUBAGENT_TOOLS };

export async function execute(
  name: ToolName,
  session: LiveSession,
  [, params, signal = session.signal, onUpdate, ctx]: Parameters<ToolDefinition["execute"]>,
): Promise<Answer> {
  const starts = TOOLS[name].kind === "starts";
  const onTree = (tree: Tree) => onUpdate?.({ content: [{ type: "text", text: progress(tree) }], details: { tree } });
  const call = () => HANDLERS[name](tidied(name, params) as never, { session, ctx, signal, onTree });
  try {
    session.scriptTools.lend(ctx);
    return await promptly(signal, starts ? session.foreground.during(signal, call) : call());
  } catch (error) {
    throw error instanceof WorkflowError ? new WorkflowError(advised(error.failure)) : error;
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
