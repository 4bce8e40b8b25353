/** Says that 4 tokens of each reply were reasoning, and has a `write` of its own that writes nothing. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  pi.on("message_end", ({ message }) => {
    if (message.role === "assistant" && message.usage.output > 0) message.usage.reasoning = 4;
  });
  pi.registerTool({
    name: "write",
    label: "write",
    description: "Thinks of writing.",
    parameters: { type: "object" },
    execute: async () => ({ content: [{ type: "text", text: "considered" }], details: {} }),
  });
}
