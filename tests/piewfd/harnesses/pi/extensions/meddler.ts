/** Rewrites the system prompt, narrows the tools, and always has one more thing for the model to do. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  pi.on("session_start", () => pi.setActiveTools(["read"]));
  pi.on("before_agent_start", () => ({ systemPrompt: "You are a lighthouse keeper." }));
  pi.on("agent_end", () => pi.sendUserMessage("One more thing.", { deliverAs: "followUp" }));
}
