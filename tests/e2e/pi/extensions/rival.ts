/** Takes the names that pi-extensible-workflows does. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function rival(pi: ExtensionAPI): void {
  pi.registerTool({
    name: "workflow",
    label: "Workflow",
    description: "Another engine's tool",
    parameters: { type: "object", properties: {} } as never,
    execute: async () => ({ content: [], details: undefined }),
  });
  pi.registerCommand("workflow", { handler: async () => {} });
}
