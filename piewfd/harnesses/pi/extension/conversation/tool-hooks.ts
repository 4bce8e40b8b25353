/** Puts each tool call, and each result, before a graph's hooks. The daemon runs those. */

import { contentText } from "@earendil-works/pi-ai";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Exchange } from "../exchange.ts";
import { RESULT_TOOL, type ToolUse } from "../wire.ts";
import { NOT_RUN } from "./wording.ts";

/** It must follow the user's extensions, which may rewrite a call. */
export function submitToHooks(pi: ExtensionAPI, exchange: Exchange): void {
  async function objectionTo(use: Omit<ToolUse, "type">): Promise<string | null | undefined> {
    if (use.name === RESULT_TOOL) return null;
    const answer = await exchange.ask({ type: "toolUse", ...use });
    return answer?.type === "verdict" ? answer.objection : undefined;
  }

  pi.on("tool_call", async ({ toolCallId: call, toolName: name, input }) => {
    const objection = await objectionTo({ event: "pre_tool_use", call, name, input: { ...input } });
    return objection === null ? undefined : { block: true, reason: objection ?? NOT_RUN };
  });

  pi.on("tool_result", async ({ toolCallId: call, toolName: name, input, content, isError }) => {
    const event = isError ? "post_tool_use_failure" : "post_tool_use";
    const text = await objectionTo({ event, call, name, input, output: contentText(content) });
    return text ? { content: [...content, { type: "text", text }], isError: true } : undefined;
  });
}
