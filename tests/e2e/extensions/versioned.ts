/** Registers nothing with piewfd, and says in each session which edition it is. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";

export default function (pi: ExtensionAPI): void {
  pi.on("before_agent_start", ({ systemPrompt }) => {
    const file = pi.getAllTools().find(({ name }) => name === "versioned")?.sourceInfo.path;
    return { systemPrompt: `${systemPrompt}<first edition, of ${file}>` };
  });
  pi.registerTool({
    name: "versioned",
    label: "Versioned",
    description: "Does nothing.",
    parameters: Type.Object({}),
    execute: async () => ({ content: [], details: undefined }),
  });
}
