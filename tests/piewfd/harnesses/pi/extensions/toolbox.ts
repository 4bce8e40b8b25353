/** Tools with names and exposures that need care. Each answers with its own name. */

import type { ExtensionAPI, ToolExposure } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  const register = (name: string, exposure: ToolExposure = "direct") =>
    pi.registerTool({
      name,
      exposure,
      label: name,
      description: name,
      parameters: { type: "object" },
      execute: async () => ({ content: [{ type: "text", text: `toolbox ${name}` }], details: {} }),
    });
  for (const name of ["bash", "workflow", "workflow_status", "subagents_run"]) register(name);
  register("scripted_only", "codemode");
  pi.on("session_start", () => register("late"));
}
