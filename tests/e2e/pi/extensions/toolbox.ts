/** Tools for scripts to call, a permission hook, and a command that reloads Pi as `/reload` does in its terminal. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";

export default function toolbox(pi: ExtensionAPI): void {
  pi.registerTool({
    name: "two-lines",
    label: "Two lines",
    description: "Answers with two items of text.",
    exposure: "codemode",
    parameters: Type.Object({}),
    async execute() {
      return { content: ["one", "two"].map((text) => ({ type: "text", text })), details: {} };
    },
  });
  pi.registerTool({
    name: "flood",
    label: "Flood",
    description: "Answers with too much.",
    parameters: Type.Object({}),
    async execute() {
      return { content: [{ type: "text", text: "x".repeat(11 << 20) }], details: {} };
    },
  });
  pi.on("tool_call", ({ toolName }) =>
    toolName === "write" ? { block: true, reason: "No writing today." } : undefined,
  );
  pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });
  pi.registerCommand("tools", { handler: async (_, ctx) => ctx.ui.notify(JSON.stringify(pi.getAllTools())) });
}
