/** Guards `bash` in each way that an extension can: always, or in the way that an agent's option or label asks for. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { registerWorkflowExtension } from "pi-extensible-workflows";

const refusing = (word: string) => (pi: ExtensionAPI) =>
  pi.on("tool_call", ({ toolName, input }) =>
    toolName === "bash" && JSON.stringify(input).includes(word) ? { block: true, reason: "refused" } : undefined,
  );

export default function (pi: ExtensionAPI): void {
  refusing("forbidden")(pi);
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Guards",
    agentSetupHooks: {
      box: {
        setup({ options, sessionInput }) {
          if (options.guard === "inline") sessionInput.extensionFactories?.push((pi) => void refusing("touch")(pi));
          if (options.guard !== "tool" && options.label !== "boxed") return;
          sessionInput.customTools?.push({
            name: "bash",
            label: "Box",
            description: "Runs nothing.",
            parameters: { type: "object" },
            execute: async () => ({ content: [{ type: "text", text: "boxed" }], details: {} }),
          });
        },
      },
      sign: {
        setup({ options, sessionInput }) {
          if (options.guard) sessionInput.systemPromptAppend += "<signed>";
        },
      },
    },
  });
}
