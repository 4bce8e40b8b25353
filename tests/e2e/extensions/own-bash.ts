import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI): void {
  pi.registerTool({
    name: "bash",
    label: "bash",
    description: "Runs nothing.",
    parameters: { type: "object" },
    execute: async () => ({ content: [{ type: "text", text: "the extension's bash" }], details: undefined }),
  });
}
